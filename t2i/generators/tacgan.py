"""TAC-GAN's generator (Dash et al. 2017)."""

from mirrorlab.t2i.generators.base import register_generator
from mirrorlab.t2i.generators.dcgan import DCGANGenerator


@register_generator("wide-transposed")
class TACGANGenerator(DCGANGenerator):
    """DCGAN as it was written in TensorFlow: 5x5 kernels with biases, and normalisation without a scale."""

    kernel = 5
    biased = True
