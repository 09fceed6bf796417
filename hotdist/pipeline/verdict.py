"""What the gate stores: its verdict in a run's record, and the basis of a promotion."""

from pydantic import BaseModel


class Grounds(BaseModel):
    """The test rows that a model was promoted on. The gate tries later candidates on them."""

    test_rows: int
    loss: float  # on those rows: the error, or for label sets 1 − micro F1
    kept_rows: str | None = None  # a file of test rows, within the pipeline's folder
    kept_sha256: str | None = None
    label_map: str | None = None  # checksum of the map that the model's labels went through


class Reference(Grounds):
    """A model that was promoted. Its kept rows hold its answers too."""

    run: str
    training_rows: int = 0
    classes: int = 0


class Basis(Grounds):
    accepted: list[str] = []  # the gate's objections that --accept-change overruled
    reference: Reference | None = None  # an earlier model that this one has not clearly beaten


class PairedFigures(BaseModel):
    rows: int
    candidate: float  # its loss
    current: float  # the loss of the model that it was compared with
    allowed: float  # the largest difference that passes


class Verdict(BaseModel):
    """The result of the stage `gate`."""

    reasons: list[str] = []  # to refuse the model
    compared_with: str | None = None  # the run whose model was current
    changes: list[str] = []  # sentences on how the data differs from that model's
    acceptable: bool = False  # --accept-change would overrule every reason
    accepted: list[str] = []  # the reasons that it did overrule
    test_rows: PairedFigures | None = None
    kept_rows: PairedFigures | None = None
    reference_rows: PairedFigures | None = None
    basis: Basis | None = None

    def refusal(self) -> str:
        sentences = [f"The gate refuses the model: {'; '.join(self.reasons)}.", *self.changes]
        if self.acceptable:
            sentences.append("If the change is meant, run once with --accept-change.")
        return " ".join(sentences)
