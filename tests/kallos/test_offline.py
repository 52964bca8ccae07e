import os
import sys

import pytest

from tests.support.commands import Background

_BUILD_A_BERT = """
from kallos.encoders import hub, text
from kallos.tasks.context import Part

name = "google/bert_uncased_L-2_H-128_A-2"
part = Part("hub", name, hub.current_revision(name))
print(text._describe_bert(part)["cls"], len(text._describe_tokenizer(part)["model"]["vocab"]))
"""


@pytest.mark.slow
def test_without_a_network_a_cached_encoder_loads_with_no_retry():
    def build(**variables):
        with Background(
            sys.executable, "-c", _BUILD_A_BERT, environment=os.environ | variables
        ) as run:
            return run.finish()

    online, offline = build(), build(HF_ENDPOINT="http://127.0.0.1:9")
    assert offline.out == online.out == "101 30522\n"
    assert "Retrying" not in offline.err
