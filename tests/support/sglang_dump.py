"""Writing files as SGLang's dumper does."""

import itertools
import math

from support.tensor_files import saved


class Dump:
    def __init__(self, folder, first_rank=0, parallel_info=True, **sizes):
        self._parallel_info = parallel_info
        self.folder, self._sizes, self._first_rank = folder, sizes, first_rank
        self._index = itertools.count(1)

    def add(self, name, part, dims=None, **tags):
        """`part` takes a rank's coordinates, and gives its value, or None for no file."""
        index, tags = next(self._index), {"step": 0, **tags}
        places = itertools.product(*map(range, self._sizes.values()))
        for rank, place in enumerate(places, self._first_rank):
            ranks = dict(zip(self._sizes, place, strict=True))
            if (value := part(**ranks) if callable(part) else part) is None:
                continue
            info = {"tp_rank": 0, "tp_size": 1}
            info |= {f"{axis}_rank": at for axis, at in ranks.items()}
            info |= {f"{axis}_size": size for axis, size in self._sizes.items()}
            if dims and "sp" in dims and "tp" in ranks:
                info |= {"sp_rank": ranks["tp"], "sp_size": self._sizes["tp"]}
            named = {**tags, "rank": rank, "dump_index": index, "name": name}
            meta = {**named, "dims": dims, "world_rank": rank}
            meta["world_size"] = self._first_rank + math.prod(self._sizes.values())
            meta |= {"megatron_parallel_info": info} if self._parallel_info else {}
            file = "___".join(f"{key}={text}" for key, text in named.items())
            saved(self.folder / f"{file}.pt", {"value": value, "meta": meta})
        return self.folder
