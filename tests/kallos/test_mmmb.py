import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import kallos
from kallos import bundle
from kallos.compute.optimisation import make_optimiser, optimise
from kallos.data.rows import take
from kallos.encoders.padding import length_groups, pack
from kallos.errors import Refusal
from kallos.synthetic import layouts
from tests.support.local import Local, ingest, measure, prepared, read_rows
from training.recipe import load_recipe

CLS, SEP = 101, 102


def new_task(zoo, recipe="mmmb-tiny", **model):
    return prepared(recipe, zoo.photos, {"model": model}).task.eval()


@pytest.fixture(scope="module")
def mmmb(zoo):
    return new_task(zoo, image_tokens=9, max_tokens=512)


def joined(task, *texts):
    cells = torch.randn(len(texts), 9, task.encoder.width)
    return cells, task.join(cells, *task.text.batch(texts))


def test_the_sequence_is_cls_image_sep_text(mmmb):
    cells, sequence = joined(mmmb, "nice light")
    words = mmmb.text.embed(torch.tensor([CLS, SEP, *mmmb.text.tokenize(["nice light"])[0]]))
    expected = torch.cat([words[:1], mmmb.to_tokens(cells[0]), words[1:]])
    torch.testing.assert_close(sequence.embedded[0], expected)
    assert sequence.segments[0].tolist() == [0] * 11 + [1, 1]
    assert sequence.positions[0].tolist() == [*range(11), 0, 1]


def test_image_tokens_share_the_position_and_segment_tables_and_the_norm(mmmb):
    cells, _ = joined(mmmb, "nice light")
    layer, seen = mmmb.text.network.embeddings, []
    with layer.register_forward_hook(lambda _, __, output: seen.append(output)):
        mmmb.fuse(cells, ["nice light"])
    added = layer.position_embeddings.weight[1:10] + layer.token_type_embeddings.weight[0]
    torch.testing.assert_close(seen[0][0, 1:10], layer.LayerNorm(mmmb.to_tokens(cells[0]) + added))


def test_the_whole_is_at_most_512_long(mmmb):
    cells, sequence = joined(mmmb, "light " * 2000)
    assert sequence.embedded.shape[1] == 512
    assert sequence.positions[0, -1] == 500
    assert mmmb.fuse(cells, ["light " * 2000]).isfinite().all()


def test_padding_to_512_changes_no_output(mmmb):
    cells = torch.randn(1, 9, mmmb.encoder.width)
    tokens, mask = mmmb.text.batch(["nice light"])
    padded = [torch.nn.functional.pad(values, (0, 499)) for values in (tokens, mask)]
    embedded, segments, positions, mask = mmmb.join(cells, *padded)
    in_full = mmmb.text.network(
        inputs_embeds=embedded, token_type_ids=segments, position_ids=positions, attention_mask=mask
    ).last_hidden_state
    assert embedded.shape[1] == 512
    expected = mmmb.head(in_full[:, 0])
    torch.testing.assert_close(mmmb.fuse(cells, ["nice light"]), expected, atol=1e-5, rtol=0)


def test_rows_keep_their_order_when_they_are_grouped_by_length(mmmb):
    texts = ["dark " * 300, "", "nice light", "a tilted line " * 40, "good"]
    cells = torch.randn(5, 9, mmmb.encoder.width)
    alone = torch.cat([mmmb.fuse(cells[i : i + 1], [text]) for i, text in enumerate(texts)])
    torch.testing.assert_close(mmmb.fuse(cells, texts), alone, atol=1e-5, rtol=0)
    assert length_groups([5, 6, 9, 120, 300], 96) == [slice(0, 3), slice(3, 4), slice(4, 5)]


def test_rows_packed_for_a_gpu_give_the_same_vectors_and_gradients(mmmb):
    texts = ["dark " * 300, "", "nice light", "a tilted line " * 40, "good", "pale " * 600]
    cells = torch.randn(6, 9, mmmb.encoder.width, requires_grad=True)
    weights, results = torch.randn(6, mmmb.text.width), []
    for read in mmmb.text.forward_grouped, mmmb.text.forward_packed:
        with torch.enable_grad():
            vectors = read(*mmmb.join(cells, *mmmb.text.batch(texts)))
            wanted = [cells, *mmmb.text.parameters()]
            results.append([vectors, *torch.autograd.grad((vectors * weights).sum(), wanted)])
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)


@given(st.lists(st.integers(1, 70), min_size=1, max_size=20))
def test_packing_holds_each_row_whole_and_leaves_at_most_one_line_half_empty(lengths):
    rows, tokens, starts = pack(np.array(lengths))
    for row, (start, length) in enumerate(zip(starts, lengths, strict=True)):
        assert np.flatnonzero(rows == row).tolist() == list(range(start, start + length))
        assert tokens[rows == row].tolist() == list(range(length))
        assert (rows == row).any(axis=1).sum() == 1
    assert ((rows < 0).mean(axis=1) >= 0.5).sum() <= 1


def test_batch_norm_sees_the_same_images_together_whatever_their_comments(zoo):
    local = zoo.untrained("mmmb-tiny", {"train.micro_batch_size": 4})
    task, settings, seen = local.task.train(), local.recipe.train, []
    rows = take(local.train_rows, slice(8))
    rows["comments"] = np.array(["light " * words for words in (40, 1) * 4], dtype=object)
    task.encoder.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].numpy()))
    optimise(task, task, make_optimiser(task, settings), rows, settings, lr=0)
    np.testing.assert_array_equal(seen, np.split(rows["pixels"], 2))


def test_a_comment_cannot_spell_a_special_token(mmmb):
    assert not {0, CLS, SEP} & set(mmmb.text.tokenize(["[CLS] [SEP] [PAD]"])[0])


def test_bert_alone_reads_what_it_was_pretrained_on(zoo):
    from transformers import AutoModel, AutoTokenizer

    task, texts = new_task(zoo, "bert-tiny"), ["Nice light!", "the horizon is a little tilted"]
    name = task.settings.text_encoder
    inputs = AutoTokenizer.from_pretrained(name)(texts, padding=True, return_tensors="pt")
    expected = AutoModel.from_pretrained(name)(**inputs).last_hidden_state[:, 0]
    torch.testing.assert_close(task.text(texts), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("encoder", "width"), [("resnet50", 2048), ("vgg16", 512), ("densenet161", 2208)]
)
def test_each_of_the_papers_encoders_needs_only_a_setting(zoo, encoder, width):
    task = new_task(zoo, encoder=f"timm/{encoder}", pretrained=False, image_dim=1024)
    assert (task.to_image_dim.in_features, task.to_image_dim.out_features) == (width, 1024)
    rows = take(read_rows(task, zoo.photos.select("val")), slice(2))
    assert task.forward_head(rows).sum(dim=1).tolist() == pytest.approx([1, 1])


def test_concat_takes_text_cnn_too(zoo):
    task = new_task(zoo, "concat-tiny", text_encoder="textcnn")
    assert task.join.width == 512 + 300
    assert task(take(read_rows(task, zoo.photos.select("val")), slice(2))).isfinite().all()


def test_fusion_beats_either_modality_and_does_without_comments(zoo):
    mmmb, image, text = (
        measure(bundle.load_task(zoo.bundle(recipe)), zoo.photos, "test")
        for recipe in ("mmmb-tiny", "nima-tiny", "bert-tiny")
    )
    assert mmmb["srcc"] >= 0.85
    assert mmmb["srcc"] > max(image["srcc"], text["srcc"])
    assert mmmb["without_comments"]["srcc"] >= image["srcc"] - 0.05


def test_the_reply_says_which_text_was_used(zoo):
    image = zoo.image_for("mmmb-tiny")
    empty, rebuilt = (kallos.load(zoo.bundle(name)) for name in ("mmmb-tiny", "mmmb-plus-tiny"))
    given, none = empty.score(image, ["what a brilliant idea"]), empty.score(image)
    assert (given["text"], none["text"]) == ("given", "none")
    assert given["score"] > empty.score(image, "what a terrible idea")["score"] + 1
    assert np.ptp(given["interval"]) < np.ptp(none["interval"])
    # Cleaning drops it, as it would in training.
    assert empty.score(image, "I vote 10/10") == none

    generated = rebuilt.score(image)
    assert generated["text"] == "generated"
    assert generated["generated_comment"] == rebuilt.caption(image)["comment"]
    as_given = rebuilt.score(image, generated["generated_comment"])
    assert (as_given["score"], "generated_comment" in as_given) == (generated["score"], False)


def test_missing_rate_hides_a_fixed_and_nested_set_of_rows(zoo):
    def hidden(rate):
        return np.array(
            [not c for c in zoo.photos.select("train", missing_rate=rate).values("comments")]
        )

    assert hidden(0.3).mean() == pytest.approx(0.3, abs=0.06)
    assert (hidden(0.3) == hidden(0.3)).all()
    assert hidden(0.3)[hidden(0.1)].all()


def test_text_dropout_hides_other_rows_each_epoch(zoo, mmmb):
    rows, settings = read_rows(mmmb, zoo.photos.select("train")), load_recipe("mmmb").train
    first, second = (
        mmmb.augment(rows | {"seed": rows["seed"] + epoch}, settings)["comments"] == ""
        for epoch in (0, 1)
    )
    assert first.mean() == pytest.approx(settings.text_dropout, abs=0.06)
    assert (first != second).any()


@pytest.mark.slow
def test_a_captioners_training_photos_count_as_seen(tmp_path):
    ava = ingest(layouts.write_ava(tmp_path / "ava", 460), tmp_path / "ava-set", format="ava")
    layouts.write_dpc(dpc := tmp_path / "dpc", 60)
    # DPC-Captions holds the same photos as other files.
    for image in (dpc / "images").iterdir():
        image.write_bytes(image.read_bytes() + b"\0")
    comments = ingest(dpc, tmp_path / "dpc-set", format="dpc")
    shared = set(comments.select("train").values("id")) & set(ava.select("test").values("id"))

    def left_out(values):
        shutil.rmtree(folder := tmp_path / "captioner", ignore_errors=True)
        Local.of("captioner-tiny", comments, values).save(folder, "model")
        seen = prepared("mmmb-tiny", ava, {"model.captioner": str(folder)}).seen
        return ava.select("test", without=seen.rated).left_out

    assert left_out({}) == len(shared) > 0
    assert left_out({"data.exclude": ava.location.uri}) == 0


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"missing_text": "reconstruct"}, "needs model.captioner"),
        ({"max_tokens": 600}, "takes 512"),
        ({"max_tokens": 6}, "leave room for text"),
        ({"cleaning": {"min_words": 50}}, "no training row has a usable one"),
    ],
)
def test_impossible_settings_are_refused(zoo, model, message):
    with pytest.raises(Refusal, match=message):
        new_task(zoo, **model)


def test_only_a_captioner_can_be_the_captioner(zoo):
    with pytest.raises(Refusal, match="is a quick model, and a captioner is needed"):
        new_task(zoo, captioner=str(zoo.bundle("quick-tiny")))
