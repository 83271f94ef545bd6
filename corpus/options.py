"""What users may say about their data when it is not recognised by itself."""

from typing import ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator


class ReadOptions(BaseModel):
    """Every field is optional. Relative paths start at the data's folder, or else at the current one."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)
    prefix: ClassVar[str] = "data"  # of the keys after --set

    pictures: str | None = Field(None, description="The folder or archive that holds the images.")
    picture_column: str | None = Field(None, description="The column that names or holds each image.")
    caption_column: str | None = Field(None, description="The caption column, or several with commas between.")
    split_column: str | None = Field(None, description="The column that says train, val or test.")
    label_column: str | None = Field(None, description="The column that gives each image's class.")
    style_column: str | None = Field(None, description="The column that gives each caption's style.")
    sheet: str | None = Field(None, description="The sheet of a workbook.")
    encoding: str | None = Field(None, description="The encoding of text files and zip names that are not Unicode.")
    crop: bool = Field(True, description="Whether CUB's images are cropped around their boxes.")
    files: str | None = Field(None, description="Which of a folder's files to read, such as captions.txt or *.caption.")
    one_caption: bool | None = Field(None, description="Whether a caption file, or a list in a cell, is one caption.")
    template: str | None = Field(None, description="Makes captions of sub-folders' names, as in `a photo of {}`.")
    keep_flagged: bool = Field(False, description="Whether VizWiz's rejected and pre-canned captions are kept.")
    keep_markup: bool = Field(False, description="Whether markers, tags and sampler settings stay in the captions.")
    several_pictures: Literal["first", "each"] | None = Field(
        None, description="Which images get the captions of a row that names several."
    )

    @field_validator("template")
    @classmethod
    def _has_a_gap(cls, template: str | None) -> str | None:
        if template is not None and "{}" not in template:
            raise ValueError("it needs {} where the folder's name goes")
        return template

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "a".encode(name or "utf-8")
        except LookupError:
            raise ValueError(f"{name!r} is not a known text encoding") from None
        return name


class ResultOptions(ReadOptions):
    """For a system's captions. Of several columns of text, its predictions are meant."""

    prefix: ClassVar[str] = "results"


class TrainingOptions(ReadOptions):
    """For the captions that a scored system was trained on."""

    prefix: ClassVar[str] = "training"
