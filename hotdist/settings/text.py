"""Options that say how rows become features."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from hotdist.settings.base import OptionalPath, Settings

Pooling = Literal["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]

MOST_TERMS = 1_000_000


class TextSettings(Settings):
    """What is None here, ingest chooses from the texts and the tree."""

    text_features: Literal["words", "chars", "both"] | None = Field(
        None,
        description="TF-IDF of word or character n-grams (default: chosen for the texts)",
    )
    word_ngrams: int | None = Field(
        None, ge=1, le=5, description="the longest run of words (default: 2, or 1 for a large fit)"
    )
    char_ngrams: int | None = Field(
        None, ge=2, le=8, description="the longest run of characters, from 2 (default: up to 5)"
    )
    min_documents: int | None = Field(
        None, ge=1, description="keep terms that are in this many rows (default: 1 or 2)"
    )
    max_features: int | None = Field(
        None,
        ge=1,
        le=50_000_000,
        description=f"keep this many terms, those in most rows (default: up to {MOST_TERMS:,})",
    )
    text_rules: Literal["folded", "scikit-learn"] = Field(
        "folded",
        description="scikit-learn's keep accents, drop words of one character, ignore unknown "
        "terms, and default to single words",
    )


class FeatureSettings(TextSettings):
    encoder: OptionalPath = Field(
        None,
        min_length=1,
        description="add each text's embedding by this ONNX model: a folder, or a name on the "
        "Hugging Face hub such as Xenova/all-MiniLM-L6-v2",
    )
    encoder_prompt: str | None = Field(
        None,
        description="put this before each text for the encoder, such as 'query: ' for e5 "
        "(default: the encoder's default prompt, if it has one)",
    )
    encoder_pooling: Pooling | None = Field(
        None,
        description="how the encoder's token vectors become one (default: as its files say, or "
        "else mean)",
    )
    block_weights: dict[str, Annotated[float, Field(ge=0, le=1000)]] | None = Field(
        None,
        description='a JSON object from kind of features to weight, such as {"embedding": 0.5}; '
        "0 leaves a kind out (default: 1, and 0.7 for an embedding)",
    )

    @model_validator(mode="after")
    def _options_have_an_encoder(self) -> Self:
        if not self.encoder and (self.encoder_prompt or self.encoder_pooling):
            raise ValueError("--encoder-prompt and --encoder-pooling need an --encoder.")
        return self
