"""The native module: the compiler, the runtime, and a view of other libraries' arrays."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, TypeAlias, final

# ("cpu", 0), ("cuda", index) or ("rocm", index). Pinned host memory is "cpu".
_Device: TypeAlias = tuple[str, int]
# One to three sizes. A launch with a size of 0 does nothing.
_Grid: TypeAlias = Sequence[int]

BUILD_ID: str
"""Changes with the compiler's code and with the host's CPU features; for cache keys."""

class CompileError(ValueError):
    """The compiler's diagnostics, each with its source location."""

class OverlapError(ValueError):
    """An array that a launch writes shares memory with another of its arrays."""

@final
class Array:
    """Where an array's elements lie. It keeps the array alive, and is accepted as an array."""

    def __init__(
        self,
        pointer: int,
        dtype: str,
        shape: Sequence[int],
        strides: Sequence[int],
        device: _Device,
        owner: object = None,
    ) -> None: ...
    @property
    def pointer(self) -> int: ...
    @property
    def dtype(self) -> str:
        """As PyTorch spells it: "bfloat16", "int32", "float8_e4m3fnuz", "float4_e2m1fn_x2"."""
    @property
    def itemsize(self) -> int: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def strides(self) -> tuple[int, ...]:
        """In elements."""
    @property
    def device(self) -> _Device: ...
    @property
    def writable(self) -> bool: ...

def describe(array: object) -> Array:
    """Looks at a PyTorch, NumPy or DLPack array, with no copy and no wait. Else TypeError.

    Raises BufferError if the array has no data. PyTorch may move a tensor's data at any time, so
    the result is not to be kept.
    """

def overlap(a: Array, b: Array, /) -> bool:
    """Whether they have a byte in common."""

def current_stream(array: object) -> int:
    """PyTorch's current stream on a GPU tensor's device; 0 for any other array."""

def call_key(
    values: tuple[object, ...], named: dict[str, object], grid: object, target: object, /
) -> tuple[object, ...]:
    """As `layout_key`, and with every value's type: 1, 1.0 and True may give different kernels."""

def layout_key(*values: object) -> bytes:
    """A dictionary key for everything that `Expect` checks, with pointers taken modulo 16.

    Takes arrays, None, numbers (all alike) and tuples of those.
    """

def targets() -> list[tuple[str, int, int, int, int]]:
    """Each target's name, its usual compute units, bytes of shared memory and dies, and 0 GB/s."""

def device_targets(device: _Device) -> list[tuple[str, int, int, int, int]]:
    """Those that the device runs, best first, with its own units, shared memory and bandwidth."""

def query_device(device: _Device) -> tuple[str, int]:
    """The chip ("gfx950", "sm_90", "cpu") and its compute units (threads, on the CPU)."""

def allocate(size: int, device: _Device) -> Array:
    """GPU bytes, allocated on the default stream and freed there when the result dies."""

def compile(
    source: str,
    target: str,
    entry: str = "",
    params: Mapping[str, str] = ...,
    filename: str = "<source>",
) -> Kernel:
    """Compiles one kernel, with the GIL released. `entry` may be "" if there is only one."""

def ir_after(
    pass_name: str,
    source: str,
    target: str,
    entry: str = "",
    params: Mapping[str, str] = ...,
    filename: str = "<source>",
    locations: bool = False,
) -> str:
    """The IR after one of `pass_names`. With `locations`, each op says where it is from."""

def pass_names(
    source: str,
    target: str,
    entry: str = "",
    params: Mapping[str, str] = ...,
    filename: str = "<source>",
) -> list[str]:
    """The passes that compile a kernel, in order. A pass's second run is called "name:2"."""

@final
class Kernel:
    """A compiled kernel, tied to no device."""

    @property
    def target(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def argument_kinds(self) -> tuple[Literal["ptr", "i32", "i64", "f32"], ...]: ...
    @property
    def threads(self) -> int: ...
    @property
    def shared_bytes(self) -> int:
        """Dynamic shared memory to ask for at launch. On AMD it is static, so this is 0."""
    @property
    def binary(self) -> bytes:
        """An AMD code object, PTX, or a host object file."""
    def llvm_ir(self) -> str:
        """The module that went to the back end."""
    def assembly(self) -> str: ...
    def signature_json(self) -> str: ...
    def remarks(self) -> str: ...
    def tensor_maps_json(self) -> str: ...
    def to_bytes(self) -> bytes: ...
    @staticmethod
    def from_bytes(data: bytes) -> Kernel:
        """Raises ValueError if `data` is damaged, or was made under another BUILD_ID."""
    def load(self, device: _Device) -> Function:
        """On ("cpu", 0), a GPU target's kernel runs in the simulator. Load once and keep it."""

@final
class Function:
    """A kernel on a device. Faults of the driver or the simulator raise RuntimeError."""

    @property
    def kernel(self) -> Kernel: ...
    @property
    def device(self) -> _Device: ...
    def launch(self, grid: _Grid, arguments: Sequence[object], stream: int | None = None) -> None:
        """A pointer takes an array on this device or None; the other kinds take a number.

        The default stream is the current one if an argument is a PyTorch tensor, else 0. On the
        CPU the call returns when the kernel is done. The simulator allows accesses from each
        array's first byte to its last, and nowhere else.
        """

@final
class Slot:
    """In a prepared launch: run-time value `index`; if an array, its pointer + `offset` bytes."""

    def __init__(self, index: int, offset: int = 0) -> None: ...

@final
class Expect:
    """An array with this one's dtype, shape, strides and device. `like` is not kept alive."""

    def __init__(
        self,
        like: object,
        alignment: int = 16,
        written: bool = False,
        name: str = "an array",
        in_place_of: Sequence[int] = (),
    ) -> None:
        """If written, it may overlap no value but those in `in_place_of`, and them row for row."""
    @property
    def alignment(self) -> int: ...

@final
class Statistics:
    """What a simulated launch did to shared memory; MlaStatistics in mla.h has the details."""

    @property
    def ideal_cycles(self) -> int: ...
    @property
    def conflict_cycles(self) -> int: ...
    @property
    def least_bytes_in_flight(self) -> int: ...

@final
class Prepared:
    """Launches on one device whose arguments are fixed, but for their slots. Thread-safe."""

    def __init__(
        self,
        launches: Sequence[tuple[Function, _Grid, Sequence[object]]],
        expected: Sequence[Expect | type[float] | type[int] | None],
    ) -> None:
        """Arguments are those of `Function.launch`, which are kept alive, or a `Slot`.

        `expected` has an entry for each run-time value; None means that it must be None.
        """
    def run(self, values: tuple[object, ...], stream: int | None = None) -> bool:
        """Launches in order. If a value is not as expected, returns False and does nothing.

        Raises OverlapError, or RuntimeError if PyTorch is tracing.
        """
    def launcher(
        self, values: tuple[object, ...], fixed: int, stream: int | None
    ) -> Callable[..., bool]:
        """A quicker `run` that takes the values one by one, but for the last `fixed` of these."""
    def simulate(self, values: tuple[object, ...]) -> list[Statistics]:
        """Runs a GPU target's launches on host arrays, and counts what each one does."""
    def time_bare_launches(self, values: tuple[object, ...], repeats: int) -> float:
        """Host seconds for one round of the driver calls alone, with arguments bound before."""
