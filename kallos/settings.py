"""The typed sections of a recipe that every model family shares."""

from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class PartName(NamedTuple):
    """A setting's value that names another model."""

    role: Literal["image_encoder", "text_encoder", "submodel"]
    name: str
    pretrained: bool = True


class ModelSettings(Settings):
    def parts(self) -> list[PartName]:
        """The models that a new task will build on. They are pinned before it is built."""
        return []


class ImageModelSettings(ModelSettings):
    # `timm/NAME`, a transformers hub name or folder, or a registered ConvMAE.
    encoder: str
    # False leaves the encoder's weights random.
    pretrained: bool = True
    # The side of the square that the encoder reads. None is the encoder's own.
    image_size: int | None = Field(None, ge=32)

    def parts(self) -> list[PartName]:
        return [PartName("image_encoder", self.encoder, self.pretrained)]


class DataSettings(Settings):
    # Another data set, whose `val` and `test` rows stay out of this run.
    exclude: str | None = None
    # The share of rows, in every split, whose comments are hidden.
    missing_rate: float = Field(0, ge=0, le=1)
    # A mean rating above it counts as good.
    threshold: float | None = None


class TrainSettings(Settings):
    """Of these, a task that is fitted in closed form reads only `seed` and `watch`."""

    seed: int = Field(0, ge=0, lt=2**32)
    epochs: int = Field(10, ge=1)
    max_steps: int | None = Field(None, ge=1)
    # Rows in one optimiser step, over all workers.
    batch_size: int = Field(32, ge=1)
    # The most rows that a worker holds at once. Gradients accumulate up to `batch_size`.
    # None is 8 on a CPU, and on a GPU as many as its memory holds.
    micro_batch_size: int | None = Field(32, ge=1)
    learning_rate: float = Field(1e-4, ge=0)
    # If set, `learning_rate` is for a batch of this size, and scales with the real one.
    rate_batch_size: int | None = Field(None, ge=1)
    # The rate of a pretrained image encoder, as a multiple of `learning_rate`.
    encoder_rate_factor: float = Field(1, ge=0)
    weight_decay: float = Field(0, ge=0)
    betas: tuple[float, float] = (0.9, 0.999)
    clip_norm: float | None = Field(None, gt=0)
    schedule: Literal["constant", "cosine", "plateau"] = "constant"
    # The share of all steps over which the rate rises from zero.
    warmup: float = Field(0, ge=0, lt=1)
    plateau_patience: int = Field(5, ge=1)
    plateau_factor: float = Field(0.1, gt=0, le=1)
    # Stop after this many epochs without gain on `val`.
    patience: int | None = Field(None, ge=1)
    # The `val` metric that picks the best epoch. By default, the task's selection metric.
    watch: str | None = None
    # The chance, drawn anew each epoch, that a training row's comments are hidden.
    text_dropout: float = Field(0, ge=0, le=1)
    # `auto` is bf16 on a GPU that has it, and fp32 elsewhere.
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    # torch.compile for the image encoder. It costs minutes, and so pays only in long runs.
    compile: bool = False
    checkpoint_minutes: float = Field(5, ge=0)
    retries: int = Field(3, ge=0)
