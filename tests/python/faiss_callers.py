"""Libraries that import faiss, on gunwale.faiss. test_faiss.py runs this in an empty folder."""

import sys
import zlib

import numpy as np

import gunwale.faiss

TEXTS = [f"text number {i}" for i in range(60)]


def embed(text):
    return np.random.default_rng(zlib.crc32(text.encode())).normal(size=32).astype("float32")


VECTORS = np.array([embed(text) for text in TEXTS])
NEAREST = np.argsort(((VECTORS - VECTORS[7]) ** 2).sum(1))[:4].tolist()


def langchain():
    from langchain_community.vectorstores import FAISS
    from langchain_core.embeddings import Embeddings

    class Hashes(Embeddings):
        def embed_documents(self, texts):
            return [self.embed_query(text) for text in texts]

        def embed_query(self, text):
            return embed(text).tolist()

    def found(store):
        return [TEXTS.index(each.page_content) for each in store.similarity_search(TEXTS[7], 4)]

    store = FAISS.from_texts(TEXTS[:40], Hashes(), ids=TEXTS[:40])
    store.merge_from(FAISS.from_texts(TEXTS[40:], Hashes(), ids=TEXTS[40:]))
    assert found(store) == NEAREST
    store.delete([TEXTS[NEAREST[1]]])
    store.save_local("langchain")
    trusted = {"allow_dangerous_deserialization": True}
    for same in (
        FAISS.load_local("langchain", Hashes(), **trusted),
        FAISS.deserialize_from_bytes(store.serialize_to_bytes(), Hashes(), **trusted),
    ):
        assert found(same)[:3] == [7, *NEAREST[2:]]
    assert store.max_marginal_relevance_search(TEXTS[7], 2)[0].page_content == TEXTS[7]
    assert found(FAISS.from_texts(TEXTS, Hashes(), normalize_L2=True))[0] == 7


def llama_index():
    import faiss
    from llama_index.core.schema import TextNode
    from llama_index.core.vector_stores import VectorStoreQuery
    from llama_index.vector_stores.faiss import FaissMapVectorStore, FaissVectorStore

    nodes = [TextNode(text=text, id_=text, embedding=embed(text).tolist()) for text in TEXTS]
    query = VectorStoreQuery(query_embedding=VECTORS[7].tolist(), similarity_top_k=4)
    store = FaissVectorStore(faiss.IndexFlatL2(32))
    store.add(nodes)
    store.persist("llama/flat")
    assert FaissVectorStore.from_persist_path("llama/flat").query(query).ids == [
        str(i) for i in NEAREST
    ]
    mapped = FaissMapVectorStore(faiss.IndexIDMap2(faiss.IndexFlatL2(32)))
    mapped.add(nodes)
    mapped.delete_nodes([TEXTS[7]])
    assert mapped.query(query).ids[:3] == [TEXTS[i] for i in NEAREST[1:]]


def hugging_face_datasets():
    from datasets import Dataset

    data = Dataset.from_dict({"text": TEXTS, "vector": VECTORS}).add_faiss_index("vector")
    data.save_faiss_index("vector", "datasets.faiss")
    data.load_faiss_index("again", "datasets.faiss")
    for name in ("vector", "again"):
        assert data.get_nearest_examples(name, VECTORS[7], 4).examples["text"] == [
            TEXTS[i] for i in NEAREST
        ]


def sentence_transformers():
    from datasets import Dataset
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.models import StaticEmbedding
    from sentence_transformers.util import mine_hard_negatives
    from tokenizers import Tokenizer, models, pre_tokenizers

    words = {word: number for number, word in enumerate(["text", "number", *map(str, range(60))])}
    tokenizer = Tokenizer(models.WordLevel(words, "text"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    weights = np.array([embed(word) for word in words])
    model = SentenceTransformer(modules=[StaticEmbedding(tokenizer, weights)], device="cpu")
    pairs = Dataset.from_dict({"query": TEXTS[:30], "answer": TEXTS[30:]})
    mined = [
        mine_hard_negatives(
            pairs, model, num_negatives=2, range_max=9, use_faiss=use, verbose=False
        )[:]
        for use in (True, False)
    ]
    assert len(mined[0]["negative"]) == 60
    assert mined[0] == mined[1]


gunwale.faiss.install()
for caller in (langchain, llama_index, hugging_face_datasets, sentence_transformers):
    caller()
assert not any("swigfaiss" in name for name in sys.modules)
