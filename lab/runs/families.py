"""The built-in recipes by family, for `mirrorlab recipes`."""

_NAMES = {
    "Our own generators": "mirrorgan-latent mirrorgan-fast stackgan-fast attngan-fast dmgan-fast",
    "Stacked and attentional GANs": """stackgan stackgan++ hdgan ppan perception-gan attngan dmgan mirrorgan sdgan segan
        controlgan dae-gan""",
    "GANs of one stage": "gan-int-cls tac-gan text-segan hfgan dfgan fa-gan rat-gan xmcgan bridge-gan textstylegan",
    "GANs on CLIP": "lafite lafite-free galip",
    "GANs that also go backwards": "dual-inference tvbi-gan ci-gan mmd-cycle",
    "Without a GAN": "aligndraw",
    "Editing and filling in": "manigan tagan tdanet",
    "Generators from layouts and masks": """gawwn attngan-op opgan layout2im attr-lostgan oc-gan layoutgan objgan
        leicagan sparse-masks""",
    "Generators from scene graphs": "sg2im ashual pastegan",
    "Generators from further texts": "chatpainter vqa-gan qa-captions rifegan storygan",
    "Captioners by template or retrieval": "template retrieval",
    "Recurrent and convolutional captioners": """nic merge deep-bilstm lstm-a sat sat-hard adaptive sca-cnn
        semantic-attention att-cnn skeleton compcap updown hip rdn recall aoa nbt convcap""",
    "Transformer captioners": "siglip-transformer dino-transformer transformer m2 eta dlct pretrained",
    "Captioners with an extra input or output": """gcn-lstm cgvrg asg2caption densecap densecap-context relational
        stylenet senticap memcap change""",
    "Captioners of novel objects": "dcc noc lstm-c dnoc",
}
FAMILIES = {family: names.split() for family, names in _NAMES.items()}
START_WITH = ("mirrorgan-latent", "attngan-fast", "sat", "dino-transformer")
