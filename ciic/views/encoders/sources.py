"""From an encoder's name or folder to its network."""

from captioner.errors import InputError

from ...pretrained.files import ModelFiles, Purpose, is_timm
from ...pretrained.loading import load_timm, timm_address
from .network import Network
from .siglip_network import SiglipNetwork

# For a trained model, this variable names a folder that holds its encoder.
LOCAL_COPY = "CIIC_ENCODER"
ENCODER = Purpose(
    "an image encoder",
    "google/siglip-base-patch16-224 or timm's convnext_tiny.fb_in22k",
    f"Then, to use a trained model, set {LOCAL_COPY}=FOLDER; to train a new one, give "
    "primary.backbone=FOLDER. A run that is fitted with primary.store_weights=true keeps a copy of "
    "its own.",
)


def load_network(
    name: str, revision: str | None = None, weights: str | None = None
) -> tuple[Network, str | None]:
    """The network, and the commit that it came from; None if it came from local files."""
    if weights and not is_timm(name):
        raise InputError(
            f"primary.weights takes the file of a timm model, and {name!r} names none. Give "
            "a model's folder as primary.backbone."
        )
    files = None if weights else ModelFiles(name, ENCODER, revision)
    with ENCODER.loading(name):
        if files and (siglip := SiglipNetwork.open(files)):
            return siglip, files.revision
        if files and "architecture" not in files.description:
            from .transformers_network import TransformersNetwork

            return TransformersNetwork(files), files.revision
        from .timm_network import TimmNetwork

        address = timm_address(files) if files else name.removeprefix("timm/")
        network = TimmNetwork(address, load_timm(address, ENCODER, weights))
        return network, files.revision if files else None
