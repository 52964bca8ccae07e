"""What to serve, and how."""

from typing import Self

from pydantic import Field, model_validator

from kallos.settings import Settings


class ServeOptions(Settings):
    models: list[str] = Field(min_length=1)
    min_replicas: int = Field(1, ge=1)
    max_replicas: int = Field(2, ge=1)
    # The share of one GPU that each replica takes. By default, the models share the cluster's.
    gpu_share: float | None = Field(None, ge=0, le=1)
    batch_size: int = Field(8, ge=1)
    # Processes that take requests and decode them. On a cluster, the most that load may add.
    ingresses: int | None = Field(None, ge=1)
    # Requests in progress, at one ingress, beyond which the answer is 429.
    max_requests: int = Field(64, ge=1)
    upscale_seconds: float = Field(10, ge=0)
    downscale_seconds: float = Field(300, ge=0)
    # How often the registry is asked whether an alias has moved.
    poll_seconds: float = Field(10, gt=0)

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.min_replicas > self.max_replicas:
            raise ValueError("min_replicas is above max_replicas")
        return self
