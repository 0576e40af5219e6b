"""What the user asked for, as a call to the library and as a command."""

import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anytween
from anytween import Clip, OptionError
from anytween.api.clip import default_path
from anytween.media import Encoding


@dataclass(frozen=True)
class Upload:
    path: Path  # our copy
    name: str  # of the user's own file


@dataclass(frozen=True)
class Order:
    job: str
    uploads: tuple[Upload, ...]
    options: Mapping[str, Any]  # by the names of the form's fields

    def clip(self) -> Clip:
        own = {k: v for k, v in self.options.items() if k not in ("suffix", "lossless")}
        if self.job == "generate":
            if "duration" not in own:
                raise OptionError("say how long the clip is to be, such as 16f")
            return anytween.generate(**own)
        size = own.pop("size", None)
        clips = [anytween.open(upload.path, size) for upload in self.uploads]
        job: Callable[..., Clip] = getattr(anytween if self.job == "bridge" else Clip, self.job)
        return job(*clips, **own)

    def output(self, clip: Clip, folder: Path) -> Path:
        """A path in `folder`, named for the user's file and the job."""
        original = folder / self.uploads[0].name if self.uploads else None
        path = default_path(clip, original, Encoding(lossless="lossless" in self.options))
        return folder / path.with_suffix(self.options.get("suffix", path.suffix)).name

    def command(self, output: Path) -> str:
        """For a POSIX shell, in the folder that holds the user's files."""
        words = ["anytween", self.job, *(_operand(upload.name) for upload in self.uploads)]
        for name, value in self.options.items():
            option = f"--{name.replace('_', '-')}"
            if value is True:
                words.append(option)
            elif name != "suffix":
                text = str(value)
                words += [f"{option}={text}"] if text.startswith("-") else [option, text]
        return shlex.join([*words, "-o", _operand(output.name)])


def _operand(name: str) -> str:
    return f"./{name}" if name.startswith("-") else name
