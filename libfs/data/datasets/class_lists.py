"""The published splits that are lists of names."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Ravi and Larochelle, "Optimization as a Model for Few-Shot Learning", ICLR 2017.
MINI_IMAGENET = {
    "train": _names("""
        n01532829 n01558993 n01704323 n01749939 n01770081 n01843383 n01910747 n02074367 n02089867 n02091831
        n02101006 n02105505 n02108089 n02108551 n02108915 n02111277 n02113712 n02120079 n02165456 n02457408
        n02606052 n02687172 n02747177 n02795169 n02823428 n02966193 n03017168 n03047690 n03062245 n03207743
        n03220513 n03337140 n03347037 n03400231 n03476684 n03527444 n03676483 n03838899 n03854065 n03888605
        n03908618 n03924679 n03998194 n04067472 n04243546 n04251144 n04258138 n04275548 n04296562 n04389033
        n04435653 n04443257 n04509417 n04515003 n04596742 n04604644 n04612504 n06794110 n07584110 n07697537
        n07747607 n09246464 n13054560 n13133613
    """),
    "val": _names("""
        n01855672 n02091244 n02114548 n02138441 n02174001 n02950826 n02971356 n02981792 n03075370 n03417042
        n03535780 n03584254 n03770439 n03773504 n03980874 n09256479
    """),
    "test": _names("""
        n01930112 n01981276 n02099601 n02110063 n02110341 n02116738 n02129165 n02219486 n02443484 n02871525
        n03127925 n03146219 n03272010 n03544143 n03775546 n04146614 n04149813 n04418357 n04522168 n07613480
    """),
}

# Oreshkin et al., "TADAM", NeurIPS 2018: four of CIFAR-100's superclasses each.
FC100_VAL = _names("""
    bear leopard lion tiger wolf camel cattle chimpanzee elephant kangaroo crab lobster snail spider worm hamster
    mouse rabbit shrew squirrel
""")
FC100_TEST = _names("""
    beaver dolphin otter seal whale bee beetle butterfly caterpillar cockroach fox porcupine possum raccoon skunk
    baby boy girl man woman
""")

# Triantafillou et al., "Meta-Dataset", ICLR 2020.
OMNIGLOT_VAL = _names("Alphabet_of_the_Magi Blackfoot Inuktitut Ojibwe Tagalog")

# Vinyals et al., "Matching Networks for One Shot Learning", NeurIPS 2016.
VINYALS_VAL = _names("Armenian Bengali Early_Aramaic Hebrew Mkhedruli")
VINYALS_TEST = _names("""
    Kannada Keble Malayalam Manipuri Mongolian Old_Church_Slavonic Oriya Sylheti Syriac_(Serto) Tengwar Tibetan ULOG
""")
VINYALS_TEST_CHARACTERS = frozenset(f"Gurmukhi/character{number}" for number in range(42, 46))
