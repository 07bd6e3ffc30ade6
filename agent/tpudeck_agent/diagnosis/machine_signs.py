"""Failures of the slice, its chips and its hosts."""

from __future__ import annotations

from .signs import Sign

_RESUME = "Recreate the slice if it is gone, and resume from the last checkpoint."

PREEMPTED = Sign(
    "preempted",
    "recreate",
    "The slice was preempted",
    _RESUME,
    """terminal state preempted | state preempted | received/got preemption notice/signal
    preemption notice/signal/event received/detected | reached preemption sync point
    instances preempted | preemption detected
    tpu/node/vm/instance/job/slice/worker is/was/got/been preempted | termination is imminent
    due to preemption | preempted by/at | being preempted | were preempted
    tpu/node/vm/instance/job/slice preempted $ | preemption notice/signal/event at/from
    detected preemption | preemption requested/imminent/occurred
    spot * interruption/termination notice | spot instance * interrupted/reclaimed/terminated
    cluster * preempted or failed | terminationbykubelet | imminent node shutdown
    preemptionbyscheduler | preemption caught
    due/because * preemption * saving/exiting/checkpointing
    saving/saved * on/for/after/before preemption | shutdownhook lame workers found
    member * received termination notice | reached preemption * step
    pod/host/machine/run is/was/got/been preempted""",
    in_errors="""preemptionerror | preemptederror | tpupreemptederror | preemptedexception
    preemptionexception | preempted $ | state deleting/terminated/suspended/suspending""",
)
MAINTENANCE = Sign(
    "preempted",
    "restart",
    "The host went down for maintenance",
    "Restart once the host is back, and recreate the slice if it stays unhealthy.",
    """unhealthy maintenance | terminate on host maintenance | system is going down
    maintenance event detected/received | due to * maintenance | undergoing maintenance
    power key pressed | system is powering/rebooting | system will reboot/power
    instances hosterror | upcoming maintenance event | host maintenance * imminent/started""",
    "maintenance event | under/for maintenance",
)
TERMINATED = Sign(
    "preempted",
    "recreate",
    "It was told to stop by SIGTERM, as in a preemption",
    _RESUME,
    """sigterm caught/received $ | sigterm caught at | received/caught/got sigterm
    received termination signal | stopped by sigterm | sigterm received * saving/exiting
    sigterm signal received/caught | received/caught/got signal sigterm | caught/handling signal 15
    received/caught a sigterm | sigterm detected | exiting/terminating/down on/after sigterm
    signal 15 received | cancelled at * due to time limit | signaling sigterm""",
    in_errors="sigtermexception",
)
DISK_FULL = Sign(
    "disk_full",
    "stop",
    "The disk is full",
    "Free some space, starting with /tmp/tpu_logs and dataset caches, or write to a bucket.",
    """no space left on device | not enough free disk space | disk quota exceeded | enospc
    no usable temporary directory | low on resource ephemeral storage
    ephemeral local storage usage exceeds | not enough space on the disk | out of disk space
    edquot""",
    """not enough disk space | insufficient disk space | disk is full | disk full | errno 28
    could not append to the internal temporary file | pytorchstreamwriter failed writing
    enforce fail * unexpected pos | no space left | errno 122 | os error 28 | storagefull
    disk space * exhausted/insufficient | insufficient/enough free space/storage
    enough space * disk/device/download | oserror # requested and # written
    error writing bytes to file | resourceexhaustederror * tempstate/tfevents/ckpt
    resource exhausted * tempstate/tfevents | file write failed | basic ios clear
    storage quota * exceeded/reached""",
)
SHARED_MEMORY = Sign(
    "oom_host",
    "restart",
    "The host ran out of shared memory",
    "Enlarge /dev/shm, or use fewer data loader workers.",
    """insufficient shared memory | out of shared memory | unable to write to file torch
    dev shm * no space left | no space left * shm/psm | shared memory * no space left""",
    """dataloader worker * bus error | unable to allocate/open shared memory
    shared memory segment * failed/error | error while creating shared memory | objectstorefullerror
    bus error * shared memory""",
)
HOST_MEMORY = Sign(
    "oom_host",
    "restart",
    "The host ran out of memory",
    "Shrink data caches, loader workers or checkpoint buffers, and watch the host's memory.",
    """oom killed/kill/killer | oomkilled | out of memory kill/killed process | std bad alloc
    cannot allocate memory $ | errno 12 | memory cgroup out of memory | defaultcpuallocator
    node running low on memory | node was low on resource memory
    allocate more memory than is available | using all available ram | oom reaper/reaped | oomkill
    killed process # * total vm | killed due to memory pressure | due to * node memory pressure
    exceeded * memory limit * killed | exceeded job/step memory limit | ran out of memory and exited
    memory allocation of # bytes failed | cannot allocate memory for thread local
    out of memory * task # | task # out of memory | crashed after using all | low on memory
    memory usage threshold * killed/exceeded | llvm error out of memory | tcmalloc allocation failed
    large alloc # bytes nil""",
    """memoryerror | arraymemoryerror | arrowmemoryerror | out of host memory | rayoutofmemoryerror
    dataloader worker * signal killed | oom when allocating * by allocator cpu/mklcpu
    cannot allocate memory for thread | mmap * cannot allocate memory | cannot allocate memory
    can t allocate memory | bad alloc | enomem | unable to allocate * for an array
    malloc/realloc of size * failed | not enough memory * ram | host memory * exhausted/exceeded/oom
    allocate * host memory | out of cpu/system memory | out of ram | ray exceptions outofmemoryerror
    ran out of memory in memory space host | failed to allocate * on host
    pinned host memory * failed | paging file is too small | could not allocate bytes object""",
)
DEVICE_MEMORY = Sign(
    "oom_device",
    "stop",
    "The device ran out of memory",
    "Lower the batch size or sequence length, rematerialise more, or shard over more chips.",
    """out of memory in memory space | error allocating device buffer
    exceeded hbm/vmem/smem capacity | attempting to allocate/reserve * not possible
    cuda/hip/xpu out of memory | oom when allocating tensor | resource exhausted * out of memory
    exceeded scoped vmem limit | allocated tensors when oom happens | largest program allocations in
    bfc ran out of memory | program hbm requirement | total hbm usage
    allocate * bytes in memory * hbm0/hbm1 | exceeded * vmem/hbm limit/capacity
    hlo temporaries * exceeds available hbm | cuda error out of memory""",
    """out of memory | outofmemoryerror | compiletimehbmoom | failed to allocate
    runtimebufferallocationfailure | runtimeprogramallocationfailure | status alloc failed
    would exceed memory | exceeds * available/capacity * hbm/vmem | insufficient hbm
    resource exhausted * hbm/vmem/allocation | resourceexhaustederror * memory/allocation/oom
    resource exhausted * allocate/allocating/reserve/memory | not enough * hbm/vmem
    hbm/vmem * exhausted/exceeded/exceeds | error loading program * memory/reserve/allocate
    dst tensor is not initialized | cudaerrormemoryallocation | compiletimescopedvmemoom
    scoped allocation with size | no executable batch size found | exceeds * device/hbm memory
    memory for the cache blocks | larger than * kv cache | enough memory * fraction/cache
    resource exhausted * vmem/smem/sflag | hbm/vmem/gpu/tpu/cuda/device oom""",
)
DEVICE_HELD = Sign(
    "device_busy",
    "restart",
    "Another process holds the TPU",
    "End the process that holds the chips, then restart; recreate the slice if they stay held.",
    """tpu is already in use | libtpu so * already in use | in use by process with pid
    dev vfio/accel0/accel1/accel2/accel3 * busy | open iommu group
    tpu * used/use/owned by another process | devices are/is busy or unavailable
    device s is are busy | tpu/tpus/device/chip already in use | another process * using the tpu
    tpu * in use by another/pid/process | libtpu * used by another process""",
    """tpu/libtpu * device or resource busy | tpu platform * already registered
    dev accel0/accel1/accel2/accel3 operation not permitted
    dev accel0/accel1/accel2/accel3/accel4/accel5/accel6/accel7/vfio * busy
    dev vfio * operation not permitted | dev accel4/accel5/accel6/accel7 operation not permitted
    device or resource busy * tpu/vfio | tpu/device is busy/locked | cudaerrordevicesunavailable
    tpu * already opened/acquired/owned/locked | resource busy * iommu
    unable to create node registerinterface""",
)
LOCK_FILE = Sign(
    "device_busy",
    "restart",
    "libtpu cannot take its lock file",
    "Remove /tmp/libtpu_lockfile if nothing holds the chips, then restart.",
    "libtpu multi process lockfile",
    "libtpu lockfile",
)
CHIP_FAULT = Sign(
    "hardware",
    "restart",
    "A chip reported a fault",
    "Restart once, and recreate the slice if the same host fails again; see /tmp/tpu_logs.",
    """slice failure chip/ici/hardware | chip driver error | error interrupt fatal true
    halted unexpectedly/prematurely | uncorrectable ecc/error/hbm/nvlink | fallen off the bus
    ici link/links * down/failure/failed/error | hbm parity/ecc error | double bit ecc | nvrm xid
    halt is unexpected | caused by bad tpu/sparsecore/tensorcore | caused by a networking issue
    silent data corruption detected | sdc detected
    uncorrectable * error/errors detected/encountered | hardware error * mce/cpu/bank/corrected
    mce hardware error | pcie bus error * uncorrected/fatal
    detected * bad/faulty chip/chips/hardware | gpu is lost | gpu requires reset
    fatal error interrupt | remove the hosts from the fleet | state ready * health unhealthy/timeout
    got async event port error""",
    """hardware error/failure/fault | ecc error | tpu/chip/device is unhealthy | bad/faulty chip
    tpu * is not healthy | tpu * health unhealthy | ici failure/error | program or fatal error
    tpu driver * error state | machine check | uncorrectable | parity error
    ici * down/unhealthy/timeout/timed/failed/fault/fatal | link is/went down
    chip * failed/fault/reset/unhealthy/unresponsive | unhealthy tpu/tpus/chip/chips/device
    bad hardware | hardware * faulty/malfunction | xid # | nvlink error
    tpu driver error/fault/failure | tensorcore/sparsecore * halted/fault
    device * fatal/unrecoverable error state | chip/firmware/pcie error/failure
    overheated/overheating * chip/tpu | thermal shutdown | tpu * is unhealthy
    tpu/tpus are/became unhealthy""",
)
# The other chips of a slice print this too when one host's process dies.
CHIP_STOPPED = CHIP_FAULT._replace(
    title="The chips stopped running the program",
    anywhere="continuator has halted",
    in_errors="driver not open | driver must be open",
    standing="vague",
)
NO_TPU = Sign(
    "version_mismatch",
    "stop",
    "The framework found no usable TPU",
    "Check the runtime image and that libtpu is installed, as by pip install 'jax[tpu]'.",
    """failed to get global tpu topology | has tpu chips but | no jellyfish device found""",
    """failed to open libtpu | no tpu/tpus * found | no tpu devices | unknown backend tpu
    no opkernel * configuredistributedtpu | no tpu platform registered/found
    tpuplatform is not available | no * device found * jax platforms | no ba16c7433 device
    no accelerator/accelerators found
    unable to initialize backend * found/libtpu/known/available/unimplemented/installed
    backend * failed to initialize * found/libtpu/available | no platforms that are instances of
    tpu * not found in the cluster | cannot find any tpu cores | no matching devices found for * tpu
    missing xla configuration | pjrt device is not set | no supported devices found
    libtpu * cannot open shared | no xla devices | no tpu platform available""",
    standing="vague",
)
ON_CPU = NO_TPU._replace(
    title="No TPU was found, so it fell back to the CPU",
    anywhere="no gpu tpu found | tpu may be present * falling back to cpu",
    in_errors="",
    standing="hint",
)
VERSIONS = Sign(
    "version_mismatch",
    "stop",
    "Installed versions do not match",
    "Install matching versions of the framework, libtpu and their extensions, and pin them.",
    """mismatched pjrt plugin | failed to deserialize the mosaic module
    this version of jax requires | jaxlib version * incompatible/newer | libtpu * too old
    compiled using numpy * cannot be run | jaxlib * requires * libtpu
    plugin version * not compatible with | pjrt plugin * version * older/newer
    loaded runtime cudnn library * compiled with | driver library version mismatch""",
    """undefined symbol | symbol not found | pjrt api version | unexpected pjrt * size
    version glibc/glibcxx/cxxabi * not found | binary incompatibility | numpy * failed to import
    compiled using numpy | compiled against api/abi version | not available in this library
    version mismatch | incompatible version/versions | version * incompatible/unsupported
    unsupported version | requires * libtpu/jaxlib/jax version | requires a newer version
    driver version is insufficient | descriptors cannot * created directly | gencode
    libtpu * older/newer/incompatible/upgrade/update | op type not registered
    function registered in binary | nodedef mentions attr | failed to deserialize * stablehlo/vhlo
    versionconflict | module jax/jaxlib/flax/optax/orbax/numpy/tensorflow/keras * has no attribute
    module torch/ml/libtpu * has no attribute | jaxlib * object has no attribute
    no module named jax/jaxlib/flax/keras/tensorflow src/experimental/python/interpreters/engine
    attributeerror * was removed in
    cannot import name * from jax/jaxlib/flax/orbax/torch/tensorflow/keras/transformers
    importerror * cannot open shared object file | is required for a normal functioning
    compiled with * cudnn | torchvision nms does not exist
    mismatched/mismatching/conflicting version/versions | not compatible with * version
    incompatible with * version/jaxlib/jax/libtpu/torch/tensorflow/numpy
    compiled with different * versions | pjrt * struct size | pjrt c api * version/implemented
    cloud tpu init failed | contextualversionconflict | array api not found
    size changed may indicate | no kernel image is available | unsupported ptx
    unsupported pickle protocol | bytecode version | generated code is out of date
    keras 3 * not supported/yet | compiled with cuda * version | xlac * has no attribute
    jaxlib/xlac * incompatible function arguments | execute/compile incompatible function arguments
    messagefactory object has no attribute | cannot import name * packages
    config object has no attribute define/jax | unrecognized config option jax
    unregistered operation * stablehlo/mosaic/tpu | could not find registered transfer manager
    libtpu version * mismatch/required/expected
    requires/needs tensorflow/jax/keras/numpy #/version
    requires/needs torch/jaxlib/transformers/python #/version
    requires/needs pytorch/flax/accelerate/protobuf #/version
    module optax/scipy/etils/accelerate/jaxtyping * has no attribute
    module chex/pil/tensorstore/datasets/tf * has no attribute
    module haiku/google/transformers/huggingface/np * has no attribute
    no module named jax/jaxlib/flax/keras/tensorflow/orbax/numpy core/xla/nn/compat/api
    cannot import name * from optax/scipy/datasets
    cannot import name * from chex/huggingface/typing
    cannot import name * from numpy/accelerate/collections | unsupported mosaic/stablehlo/ir version
    plugin is likely built with
    no module named jax/flax/tensorflow/numpy contrib/config/lib/nnx/utils/abstract
    no module named jaxlib/keras/orbax contrib/config/lib/nnx/utils/abstract
    no module named jax/flax/tensorflow/numpy extend/linear/optim/checkpoint/layers/util
    no module named jaxlib/keras/orbax extend/linear/optim/checkpoint/layers/util""",
)
# Words that a mistake in the program can also produce, so more specific signs come first.
OUTDATED = VERSIONS._replace(
    anywhere="",
    in_errors="""was/been removed in/from | deprecated and * removed
    no longer supported/available/exists | upgrade/update/downgrade * pip install
    only supported/available in/from/since * version | unexpected keyword argument a min/max
    versions * match/mismatch/incompatible/differ | version * not compatible/supported
    version * does not match | version * too old/new | requires * version * found/installed/have
    please upgrade/downgrade | minimum * version * required/is
    version * or higher/newer/later/above | version * out of date""",
)
# pip says the same when it cannot reach its index.
UNINSTALLABLE = VERSIONS._replace(
    action="restart",
    title="pip found no versions that fit",
    anywhere="",
    in_errors="""resolutionimpossible | no matching distribution found
    could not find a version that satisfies""",
    standing="vague",
)
# uv has other words for an index that it cannot reach.
UNSATISFIABLE = VERSIONS._replace(
    title="uv found no versions that fit",
    advice="Correct the packages' names or versions, and launch the run again.",
    anywhere="requirements are unsatisfiable",
    in_errors="",
)
NO_CAPACITY = Sign(
    "transient",
    "wait",
    "The zone has no capacity",
    "Wait in line for capacity, or try another zone.",
    """no more capacity in the zone | insufficient reserved capacity | zone resource pool exhausted
    does not have enough resources available | insufficient capacity | stockout
    resource pool exhausted""",
    in_errors="not enough capacity | no capacity | out of capacity | resourcesunavailableerror",
)
TPU_QUOTA = Sign(
    "transient",
    "recreate",
    "The TPU quota is used up",
    "Delete preempted slices and dead queued resources, which still count, then recreate.",
    "quota limit * exhausted/exceeded | perprojectperzonefortpuapi",
    in_errors="",
)
OTHER_QUOTA = Sign(
    "user_error",
    "stop",
    "A Compute Engine quota is used up",
    "Raise that quota, or use internal addresses and smaller disks.",
    "in use addresses limit/exceeded | ssd/disks total gb limit/exceeded",
)
HOST_NOT_READY = Sign(
    "transient",
    "wait",
    "A host was not ready",
    "Wait for the host to finish booting, then try it again.",
    """could not get lock var | dpkg frontend lock | permission denied publickey
    exited with return code 255 | ssh connect to host""",
    standing="vague",
)
