import numpy as np
import sizes


def load():
    generator = np.random.default_rng(5)
    worth = generator.standard_normal(sizes.WORDS)

    def split(count):
        words = generator.integers(sizes.WORDS, size=(count, sizes.LENGTH), dtype=np.int32)
        facts = generator.standard_normal((count, 3))
        return {"words": words, "facts": facts}, worth[words].mean(axis=1) + facts[:, 0]

    return split(40), split(19)
