"""The published data sets: how to recognise them, what they should hold, and where they come from."""

import re
from dataclasses import dataclass

import numpy as np

from dgscale.data.catalog import Catalog
from dgscale.names import fold

_RESEARCH = "Published for research. The images belong to their owners; check with the authors before any other use."


@dataclass(frozen=True)
class Benchmark:
    """`domains` has a pattern for each domain's spellings. `images` lists the totals of the copies in circulation."""

    title: str
    domains: tuple[str, ...]
    classes: int
    images: tuple[int, ...] = ()
    citation: str = ""
    terms: str = _RESEARCH
    hub: str | None = None
    revision: str | None = None
    drive: str | None = None

    @property
    def page(self) -> str:
        return (
            f"https://huggingface.co/datasets/{self.hub}"
            if self.hub
            else f"https://drive.google.com/uc?id={self.drive}"
        )

    def matches(self, catalog: Catalog) -> bool:
        names = [re.sub(r"[\W_]", "", fold(name)) for name in catalog.domain_names]
        found = (any(re.fullmatch(pattern, name) for name in names) for pattern in self.domains)
        return len(names) == len(self.domains) and all(found)

    def difference(self, catalog: Catalog) -> str | None:
        images, classes = len(catalog.labels), len(np.unique(catalog.labels))
        if self.matches(catalog) and classes == self.classes and (images in self.images or not self.images):
            return None
        expected = " or ".join(f"{count:,}" for count in self.images) + " images in " if self.images else ""
        return (
            f"{self.title} has {expected}{self.classes} classes and {len(self.domains)} domains, but this copy has "
            f"{images:,} images in {classes} classes and the domains {', '.join(catalog.domain_names)}."
        )


BENCHMARKS = {
    "pacs": Benchmark(
        "PACS",
        ("photo", "art(painting)?", "cartoon", "sketch"),
        7,
        (9_991,),
        "Li et al. Deeper, broader and artier domain generalization. ICCV 2017.",
        hub="flwrlabs/pacs",
    ),
    "vlcs": Benchmark(
        "VLCS",
        ("caltech(101)?", "labelme", "sun(09)?", "voc2007|pascal"),
        5,
        (10_729,),
        "Fang, Xu and Rockmore. Unbiased metric learning: on the utilization of multiple datasets and web images for "
        "softening bias. ICCV 2013.",
        drive="1skwblH1_okBwxWxmRsp9_qi15hyPpxg8",
    ),
    "officehome": Benchmark(
        "Office-Home",
        ("art", "clipart", "product", "real(world)?"),
        65,
        (15_588,),
        "Venkateswara et al. Deep hashing network for unsupervised domain adaptation. CVPR 2017.",
        f"{_RESEARCH} Its terms: https://www.hemanthdv.org/officeHomeDataset.html",
        hub="flwrlabs/office-home",
    ),
    "digits-dg": Benchmark(
        "Digits-DG",
        ("mnist", "mnistm", "svhn", "syn"),
        10,
        citation="Zhou et al. Learning to generate novel domains for domain generalization. ECCV 2020.",
        drive="15V7EsHfCcfbKgsDmzQKj_DfXt_XYp_P7",
    ),
    "domainnet": Benchmark(
        "DomainNet",
        ("clipart", "infograph", "painting", "quickdraw", "real", "sketch"),
        345,
        (586_575,),
        "Peng et al. Moment matching for multi-source domain adaptation. ICCV 2019.",
        f"{_RESEARCH} Its terms: https://ai.bu.edu/M3SDA/",
        hub="wltjr1007/DomainNet",
        revision="ee20570ae7a29c51571e55a9a17983f7625295d6",
    ),
    "terra-incognita": Benchmark(
        "TerraIncognita", tuple(f"location{n}" for n in (38, 43, 46, 100)), 10, (24_330, 24_788)
    ),
    "office-31": Benchmark("Office-31", ("amazon", "dslr", "webcam"), 31, (4_110,)),
}
