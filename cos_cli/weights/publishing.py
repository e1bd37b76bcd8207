"""Uploading a weight file to the Hub, with a README generated from its model card."""

from pathlib import Path
from typing import NamedTuple

from huggingface_hub import CommitOperationAdd, HfApi, ModelCardData, get_token

from cos_cli.errors import CosError
from cos_cli.models.config import DinoConfig
from cos_cli.text import escape_markdown
from cos_cli.weights.cache import WEIGHTS_FILENAME, Repo, get_ref_path, parse_repo
from cos_cli.weights.card import NON_COMMERCIAL, ModelCard
from cos_cli.weights.download import download_snapshot, translate_hub_errors
from cos_cli.weights.file import read_card
from cos_cli.weights.inventory import verify_model
from cos_cli.weights.resolution import find_weights, resolve_encoder


class PushResult(NamedTuple):
    url: str
    commit_hash: str
    is_private: bool


def push_weights(source: str | Path, destination: str, public: bool = False) -> PushResult:
    """Verify a weight file and upload it in a single commit.

    Args:
        source: A bundled model name, a path or a Hub id.
        destination: `owner/name[@branch]`. A missing repository or branch is created.
        public: Create a public repository, or allow the push to a public repository. The visibility of an
            existing repository never changes.
    """
    if (repo := parse_repo(destination)) is None:
        raise CosError(f"{destination} is not a Hub id. Use the form owner/name or owner/name@branch.")
    path = find_weights(source)
    card = read_card(path)
    if isinstance(card.model.encoder, DinoConfig) and isinstance(resolve_encoder(card.model.encoder), Path):
        raise CosError(
            f"{source} reads its encoder from the local directory {card.model.encoder.source}, "
            "so no other machine could load it."
        )
    if get_token() is None:
        raise CosError("Pushing needs a Hub token with write access: run `hf auth login`, or set HF_TOKEN.")
    verify_model(path)
    operations = [
        CommitOperationAdd(WEIGHTS_FILENAME, path),
        CommitOperationAdd("README.md", render_readme(card, repo).encode()),
    ]
    api = HfApi()
    with translate_hub_errors(f"push to {repo}"):
        url = api.create_repo(repo.id, private=not public, exist_ok=True)
        is_private = bool(api.model_info(repo.id).private)
        if not (is_private or public):
            raise CosError(f"{repo.id} already exists and is public. Add --public to push to it.")
        if repo.revision != "main":
            api.create_branch(repo.id, branch=repo.revision, exist_ok=True)
        commit = api.create_commit(
            repo.id, operations, commit_message="Upload weights with cos", revision=repo.revision
        )
    if get_ref_path(repo).is_file():
        try:
            download_snapshot(repo, commit_hash=commit.oid)
        except CosError as error:
            raise CosError(
                f"The push succeeded, but the local cache still has the previous weights. {error}"
            ) from error
    return PushResult(str(url), commit.oid, is_private)


def render_readme(card: ModelCard, repo: Repo) -> str:
    """Return the README.md of `repo`, which describes `card`."""
    model = card.model
    if model.segmentor:
        task, purpose, command = (
            "image-segmentation",
            "segments camouflaged objects",
            "segment ./imgs --weights",
        )
    elif model.modality == "depth":
        task, purpose, command = "depth-estimation", "estimates depth", "depth ./imgs --model"
    else:
        task, purpose, command = "image-to-image", f"estimates {model.modality}", "infrared ./imgs --weights"
    front_matter = ModelCardData(
        library_name="cos-cli",
        pipeline_tag=task,
        tags=["camouflaged-object-detection"],
        license=card.licence.lower() if card.licence == NON_COMMERCIAL else None,
        base_model=model.encoder.source if isinstance(model.encoder, DinoConfig) else None,
    )
    aux_description = ", from ".join(filter(None, (model.modality, card.modality_source)))
    properties = {
        "Preset": card.preset,
        "Auxiliary modality": aux_description if model.uses_aux else "none",
        "Preprocessing": card.preprocessing,
        "Input size": f"{model.sides.standard} px",
        "Training data": "; ".join(card.training_data) or "not stated",
        "License": card.licence,
        "Format version": str(card.format_version),
    }
    lines = ["---", front_matter.to_yaml(), "---", "", f"# {escape_markdown(repo.id)}", ""]
    lines += [f"Weights for `cos`: a model that {purpose} in images.", ""]
    lines += ["```sh", f"cos {command} {repo}", "```", ""]
    lines += [f"- **{name}:** {escape_markdown(value)}" for name, value in properties.items()]
    if card.scores:
        metric_names = list(dict.fromkeys(name for scores in card.scores.values() for name in scores))
        rows = [["Dataset", *map(escape_markdown, metric_names)], ["---"] * (1 + len(metric_names))]
        for dataset, scores in card.scores.items():
            cells = [f"{scores[name]:.3f}" if name in scores else "" for name in metric_names]
            rows.append([escape_markdown(dataset), *cells])
        lines += ["", "## Scores", "", *(f"| {' | '.join(row)} |" for row in rows)]
    return "\n".join(lines) + "\n"
