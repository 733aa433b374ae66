"""From a table and a folder to patients, cases and folds."""
