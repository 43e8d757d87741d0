"""Define the base class of everything that a record holds."""

from pydantic import BaseModel, ConfigDict


class Stored(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)
