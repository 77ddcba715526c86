"""Use a solved policy with no Bellmesh at all: `python maintenance_deployed.py POLICY.csv STATE`."""

import csv
import sys

with open(sys.argv[1], encoding="utf-8-sig", newline="") as file:
    policy = {row["state"]: row["action"] for row in csv.DictReader(file)}
print(policy[sys.argv[2]])
