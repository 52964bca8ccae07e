import itertools

import numpy as np
import pytest
import sacrebleu
import torch
from PIL import Image

import kallos
from kallos.data.rows import take
from kallos.data.vocabulary import END, START
from kallos.models.captioner import bleu, search
from kallos.models.captioner.decoder import AttentionLstm
from kallos.synthetic.photos import DEFECTS, draw_photo
from tests.support.local import read_rows


@pytest.fixture
def decoder():
    torch.manual_seed(0)
    decoder = AttentionLstm(words=7, channels=6, embedding=5, width=8, dropout=0).eval()
    for parameter in decoder.parameters():
        parameter.data *= 4
    return decoder.requires_grad_(False)


def test_attention_weights_sum_to_one(decoder):
    _, attention = decoder(torch.randn(3, 196, 6), torch.randint(7, (3, 9)))
    assert attention.shape == (3, 9, 196)
    assert (attention >= 0).all()
    torch.testing.assert_close(attention.sum(dim=2), torch.ones(3, 9))


def test_a_beam_of_one_is_greedy(decoder):
    features = torch.randn(8, 4, 6)
    beams = [search.beam_search(decoder, one, most_words=6, width=1) for one in features]
    assert beams == search.greedy(decoder, features, most_words=6)


def test_a_wide_beam_finds_the_likeliest_sentence(decoder):
    features = torch.randn(4, 6)

    def per_word(sentence):
        logits, _ = decoder(features[None], torch.tensor([[START, *sentence]]))
        return logits[0].log_softmax(dim=1)[range(len(sentence) + 1), [*sentence, END]].mean()

    every = [list(s) for size in (1, 2, 3) for s in itertools.product((4, 5, 6), repeat=size)]
    assert search.beam_search(decoder, features, 4, width=200) == max(every, key=per_word)


def test_a_beam_that_never_ends_returns_its_best_unfinished_sentence(decoder):
    decoder.output[1].bias[END] = -1e4
    assert len(search.beam_search(decoder, torch.randn(4, 6), most_words=5, width=3)) == 5


def test_bleu_is_the_corpus_figure():
    captions = ["the photo is too dark here", "i like the soft light in this one"]
    references = [
        ["the photo is too dark", "a very dark photo indeed"],
        ["i like the soft light a lot", "great colours in this one"],
    ]
    counts = np.array([*map(bleu.counts, captions, references), bleu.counts("no reference", [])])
    corpus = sacrebleu.corpus_bleu(captions, list(zip(*references, strict=True)), tokenize="none")
    assert 0 < bleu.bleu4(counts) == pytest.approx(corpus.score / 100)


def test_the_loss_is_the_negative_log_likelihood_plus_the_attention_penalty(zoo):
    task = kallos.load(zoo.bundle("captioner-tiny")).task
    rows = take(read_rows(task, zoo.photos.select("val")), slice(2))
    rows["comments"] = np.array(["what a dull mood", ""], dtype=object)
    words = [*task.vocabulary.encode("what a dull mood"), END]
    features = task.encode(task.tensor(rows["pixels"][:1]))
    logits, attention = task.decoder(features, torch.tensor([[START, *words[:-1]]]))
    likelihood = logits[0].log_softmax(dim=1)[range(5), words].mean()
    expected = -likelihood + (1 - attention[0].sum(dim=0)).square().mean()
    assert task(rows).tolist() == pytest.approx([expected.item(), 0], abs=1e-4)


@pytest.mark.parametrize("beam", [1, 3])
def test_it_names_the_defect_of_unseen_images(zoo, beam):
    predictor = kallos.load(zoo.bundle("captioner-tiny"))
    photos = [draw_photo(index, comments=False, seed=99) for index in range(60)]
    captions = [set(predictor.caption(p.picture, beam)["comment"].split()) for p in photos]
    named = [said & set(DEFECTS) == {p.defect} for said, p in zip(captions, photos, strict=True)]
    assert np.mean(named) >= 0.8


def test_the_command_writes_a_comment_and_a_panel_for_each_word(zoo, cli, tmp_path):
    (broken := tmp_path / "broken.jpg").write_text("no image")
    model, image = zoo.bundle("captioner-tiny"), zoo.image_for("captioner-tiny")
    done = cli("caption", model, image, broken, "--attention", tmp_path / "maps", "--json")
    good, bad = done.lines
    assert (done.code, good["comment"]) == (3, "the photo is too blurry")
    assert "not a readable image" in bad["error"]
    width, height = Image.open(good["attention"]).size
    assert width == 5 * height


def test_a_captioner_gives_no_scores_and_a_scorer_no_captions(toys, cli):
    image = toys.image_for("captioner-tiny")
    for command, recipe in ("score", "captioner-tiny"), ("caption", "quick-tiny"):
        refused = cli(command, toys.bundle(recipe), image)
        assert (refused.code, "Traceback" in refused.err) == (2, False)
