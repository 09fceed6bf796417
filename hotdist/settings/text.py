"""Options that say how rows become features."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from hotdist.settings.base import OptionalPath, Settings

Pooling = Literal["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]


class TextSettings(Settings):
    text_features: Literal["words", "chars", "both"] = Field(
        "words", description="TF-IDF of word n-grams, of character n-grams, or of both"
    )
    word_ngrams: int = Field(1, ge=1, le=5, description="the longest run of words")
    char_ngrams: int = Field(5, ge=2, le=8, description="the longest run of characters, from 2")
    min_documents: int | None = Field(
        None,
        ge=1,
        description="keep terms that are in this many rows (default: 2, or 1 below 1,000 rows)",
    )
    max_features: int = Field(
        1_000_000, ge=1, le=50_000_000, description="keep this many terms, those in most rows"
    )

    def term_options(self) -> dict[str, Any]:
        """These settings alone, without those of a subclass."""
        return self.model_dump(include=set(TextSettings.model_fields))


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
