# Runner type: the labels of its nodes. A self-hosted runner carries its type and its own label.
h100: [h100_0, h100_1]
h200: [h200_0, h200_1]
# GitHub's own machines have no label of their own.
ubuntu-latest: [ubuntu-latest]
