"""What the HTTP API takes and gives."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from cystlens.slides.slide import PLAUSIBLE_MPP

MAX_FILES = 2000
State = Literal["uploading", "queued", "running", "done", "failed", "cancelled"]
Short = Annotated[str, StringConstraints(strip_whitespace=True, max_length=200)]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
Point = tuple[Annotated[float, Field(ge=-1e7, le=1e7)], Annotated[float, Field(ge=-1e7, le=1e7)]]


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class CaseFacts(Request):
    mpp: float | None = Field(
        default=None, ge=PLAUSIBLE_MPP[0], le=PLAUSIBLE_MPP[1], description="Overrides the files' own."
    )
    covariates: dict[Short, float | Short | None] = Field(
        default={}, max_length=200, description="For a recurrence model."
    )
    exhaustive: bool = Field(
        default=False, description="Encode every tile of a large slide, in place of two passes."
    )


class NewCase(CaseFacts):
    name: Name
    patient: Short = Field(
        default="", description="Keeps a patient's cases in one fold when reviews are trained on."
    )
    paths: list[str] = Field(
        default=[], max_length=MAX_FILES, description="In the images folder. Without any, upload files."
    )


class Opinion(BaseModel):
    model: str = Field(description="Its id, or empty if none was loaded.")
    status: Literal["called", "refer", "failed"]
    call: str = ""
    reason: str = ""
    top_class: str = ""
    probabilities: dict[str, float] = {}
    risk: float | None = None
    risks: dict[str, float] = {}
    time_unit: str | None = None
    synthetic: bool = False


class EvidenceField(BaseModel):
    image: int
    box: tuple[int, int, int, int]
    probability: float


class Result(Opinion):
    classes: list[str] = []
    positive: bool = False
    heated: list[int] = Field(default=[], description="The classes whose probability the heatmap shows.")
    weighed: str = ""
    fields_for: list[EvidenceField] = []
    fields_against: list[EvidenceField] = []
    tiles: int = Field(default=0, description="That the first pass covered.")
    tiles_at_full_resolution: int = 0
    recurrence: Opinion | None = None


class NewReview(Request):
    diagnosis: Name
    note: Annotated[str, StringConstraints(max_length=10_000)] = ""
    reviewer: Short = Field(default="", description="Ignored where accounts are in use.")
    blind: bool = False


class Review(BaseModel):
    reviewer: str
    at: str
    diagnosis: str
    note: str
    blind: bool
    model: str
    model_call: str


class CaseRow(BaseModel):
    id: int
    name: str
    patient: str
    added: str
    state: State
    progress: float
    image_count: int
    reviewed_as: str | None
    withheld: bool = Field(
        description="The result is hidden until a review, because blind=true was asked for."
    )
    result: Result | None


class ImageRow(BaseModel):
    id: int
    name: str


class CaseDetail(CaseRow):
    mpp: float | None
    covariates: dict[str, float | str | None]
    exhaustive: bool
    images: list[ImageRow]
    reviews: list[Review]


class Worklist(BaseModel):
    total: int
    cases: list[CaseRow]


class Mark(Request):
    label: Name = Field(description="'lining', 'not lining' or a class.")
    outline: list[Point] = Field(min_length=3, max_length=10_000, description="Pixels at full resolution.")


class Marks(Request):
    marks: list[Mark] = Field(max_length=100_000)


class NewJob(Request):
    kind: Literal["check", "train", "demo"]
    source: Literal["upload", "library", "reviews"] = "library"
    table: str = Field(
        default="", description="A table, or in the library a folder laid out as class/patient/images."
    )
    folder: str = Field(default="", description="Of the images, in the library.")
    target: str | None = None
    patient: str | None = None
    recurrence: str | None = None
    follow_up: str | None = None
    covariates: list[str] = []
    positive: list[str] = []
    mpp: float | None = None
    recipe: str = "default"
    skip_duplicates: bool = False


class Job(BaseModel):
    id: int
    added: str
    request: NewJob
    state: State
    progress: float
    stage: str
    result: dict[str, Any] | None
    error: str | None
