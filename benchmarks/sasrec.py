"""RecTools' SASRec, as a program of its own, since it needs an older NumPy than toprecs does.

Usage: python benchmarks/sasrec.py FOLDER EPOCHS, where FOLDER holds task.json
"""

import json
import sys
import time
from pathlib import Path

import pandas as pd
from pytorch_lightning import Trainer
from rectools.dataset import Dataset
from rectools.models import SASRecModel


def dataset(sequences):
    rows = [(user, item, at) for user, own in enumerate(sequences) for at, item in enumerate(own)]
    table = pd.DataFrame(rows, columns=["user_id", "item_id", "datetime"])
    return Dataset.construct(table.assign(datetime=pd.to_datetime(table["datetime"]), weight=1.0))


def trainer(**_):
    quiet = dict.fromkeys(["enable_progress_bar", "enable_model_summary", "logger"], False)
    return Trainer(accelerator="cpu", enable_checkpointing=False, **quiet)


def main(folder, count):
    """Train for `count` epochs, and then answer the task's profiles."""
    task, epochs = json.loads((folder / "task.json").read_text()), []
    model = SASRecModel(n_factors=64, session_max_len=50, loss="softmax", get_trainer_func=trainer)
    training = dataset(task["sequences"])
    for _ in range(count):
        started = time.perf_counter()
        model.fit_partial(training, min_epochs=1, max_epochs=1)
        epochs.append(time.perf_counter() - started)

    asked = dataset(task["profiles"])

    def recommend(users, k):
        started = time.perf_counter()
        found = model.recommend(
            users, asked, k, not task["repeats"], on_unsupported_targets="ignore"
        )
        return found, (time.perf_counter() - started) / len(users)

    users = list(range(len(task["profiles"])))
    lists = recommend(users, 20)[0].groupby("user_id")["item_id"].agg(list)
    result = {
        "lists": [lists.get(user, []) for user in users],
        "epochs": epochs,
        "one": [recommend([user], 10)[1] for user in users[:100]],
        "batch": recommend(users[:5000], 10)[1],
    }
    (folder / "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
