"""Every known way of failing, with the phrases that show it and what to do about it.

The order matters: when one error shows several rules, the first in this file wins. A rule has a
kind, an action and a strength, or takes them from another rule, and then a text with these labels:

    title      what happened. Without one, the log's own words are the summary.
    advice     what to do about it
    anywhere   phrases that mean it on any line
    in_errors  phrases that mean it only in an exception or an error line

Phrases are separated by `|` or a line break. They match whole words, whatever the case and the
punctuation, so `resource exhausted` also finds `RESOURCE_EXHAUSTED:`. `*` stands for any words,
`a/b` for either word, `#` for a number, and `^` and `$` for the ends of the line.
"""

import re
from typing import Any, NamedTuple

from tpudeck_agent.diagnosis.verdict import Action, Kind, Strength


class Rule(NamedTuple):
    kind: Kind
    action: Action
    strength: Strength = "cause"
    title: str = ""
    advice: str = ""
    anywhere: str = ""
    in_errors: str = ""

    def with_text(self, text: str) -> "Rule":
        """Return a copy with the labelled parts of the text. Phrases are never inherited."""
        parts: dict[str, Any] = {"anywhere": "", "in_errors": ""}
        for part in re.split(r"\n {4}(?! )", text)[1:]:  # a line that is indented further goes on
            label, _, value = part.partition(": ")
            parts[label] = " ".join(value.split()) if label in ("title", "advice") else value
        return self._replace(**parts)


ALREADY_FINISHED = Rule("checkpoint", "stop").with_text("""
    title: It has nothing left to train, since its last checkpoint exists
    advice: The model is in that checkpoint. Raise its steps to train on, or launch a new run.
    anywhere: requested training up to step * checkpoint already exists at step""")
HARMLESS = Rule("none", "none").with_text("""
    anywhere: config param | cannot schedule new futures after | event loop is closed
      attempts to get a google authentication bearer token | unable to register * factory
      could not load dynamic library | failed call to cuinit | computation placer already
      could not open the/any log file | remote crash gathering | resource tracker
      preemption sync protocol cancelled | polling for error from coordination service
      unable to initialize backend cuda/rocm/gpu/plugin * not find/attribute
      some potential root causes | this is not a failure
      compute engine metadata server unavailable on attempt""")
# Harmless as a log line, but not as an exception or a fatal error.
ROUTINE = HARMLESS.with_text("""
    anywhere: for unknown op | could not set metric server port | could not find tensorrt
      already in used by another process not attempting
      no checkpoint/checkpoints * scratch/starting/initializing/fresh
      starting/training/initializing from scratch | ignoring an error encountered when deleting
      pip s dependency resolver | transparent hugepages | could not create logging file
      successful numa node read | unable to load cupti | cupti error | out of range end of sequence
      failed to get * numa | oauth2 credentials cc | call to cuinit | error in predictcost
      meta optimizer cc | thread is unstuck | metadata server * on attempt | gpu will not be used
      check for so reuseport | dot search space | numa node * assuming | failed to initialize nvml
      tf trt warning | failed to detect the name of this notebook | slow operation alarm""")

# The slice, its hosts and its chips.
MAINTENANCE = Rule("preempted", "restart").with_text("""
    title: The host went down for maintenance
    advice: Restart once the host is back, and recreate the slice if it stays unhealthy.
    anywhere: unhealthy maintenance | terminate on host maintenance | system is going down
      maintenance event detected/received | due to * maintenance | undergoing maintenance
      power key pressed | system is powering/rebooting | system will reboot/power
      instances hosterror | upcoming maintenance event | host maintenance * imminent/started
    in_errors: maintenance event | under/for maintenance""")
PREEMPTED = Rule("preempted", "recreate").with_text("""
    title: The slice was preempted
    advice: Recreate the slice if it is gone, and resume from the last checkpoint.
    anywhere: terminal state preempted | state preempted | received/got preemption notice/signal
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
      pod/host/machine/run is/was/got/been preempted
    in_errors: preemptionerror | preemptederror | tpupreemptederror | preemptedexception
      preemptionexception | preempted $ | state deleting/terminated/suspended/suspending""")
TERMINATED = Rule("preempted", "recreate").with_text(f"""
    title: It was told to stop by SIGTERM, as in a preemption
    advice: {PREEMPTED.advice}
    anywhere: sigterm caught/received $ | sigterm caught at | received/caught/got sigterm
      received termination signal | stopped by sigterm | sigterm received * saving/exiting
      sigterm signal received/caught | received/caught/got signal sigterm
      caught/handling signal 15 | received/caught a sigterm | sigterm detected
      exiting/terminating/down on/after sigterm | signal 15 received
      cancelled at * due to time limit | signaling sigterm
    in_errors: sigtermexception""")
# Worded as a full disk.
SHARED_MEMORY = Rule("oom_host", "restart").with_text("""
    title: The host ran out of shared memory
    advice: Enlarge /dev/shm, or use fewer data loader workers.
    anywhere: insufficient shared memory | out of shared memory | unable to write to file torch
      dev shm * no space left | no space left * shm/psm | shared memory * no space left
    in_errors: dataloader worker * bus error | unable to allocate/open shared memory
      shared memory segment * failed/error | error while creating shared memory
      objectstorefullerror | bus error * shared memory""")
DISK_FULL = Rule("disk_full", "stop").with_text("""
    title: The disk is full
    advice: Free some space, starting with /tmp/tpu_logs and dataset caches, or write to a bucket.
    anywhere: no space left on device | not enough free disk space | disk quota exceeded | enospc
      no usable temporary directory | low on resource ephemeral storage
      ephemeral local storage usage exceeds | not enough space on the disk | out of disk space
      edquot
    in_errors: not enough disk space | insufficient disk space | disk is full | disk full | errno 28
      could not append to the internal temporary file | pytorchstreamwriter failed writing
      enforce fail * unexpected pos | no space left | errno 122 | os error 28 | storagefull
      disk space * exhausted/insufficient | insufficient/enough free space/storage
      enough space * disk/device/download | oserror # requested and # written
      error writing bytes to file | resourceexhaustederror * tempstate/tfevents/ckpt
      resource exhausted * tempstate/tfevents | file write failed | basic ios clear
      storage quota * exceeded/reached""")
HOST_MEMORY = Rule("oom_host", "restart").with_text("""
    title: The host ran out of memory
    advice: Shrink data caches, loader workers or checkpoint buffers, and watch the host's memory.
    anywhere: oom killed/kill/killer | oomkilled | out of memory kill/killed process | std bad alloc
      cannot allocate memory $ | errno 12 | memory cgroup out of memory | defaultcpuallocator
      node running low on memory | node was low on resource memory
      allocate more memory than is available | using all available ram | oom reaper/reaped | oomkill
      killed process # * total vm | killed due to memory pressure | due to * node memory pressure
      exceeded * memory limit * killed | exceeded job/step memory limit
      ran out of memory and exited | memory allocation of # bytes failed
      cannot allocate memory for thread local | out of memory * task # | task # out of memory
      crashed after using all | low on memory | memory usage threshold * killed/exceeded
      llvm error out of memory | tcmalloc allocation failed | large alloc # bytes nil
    in_errors: memoryerror | arraymemoryerror | arrowmemoryerror | out of host memory
      rayoutofmemoryerror | dataloader worker * signal killed
      oom when allocating * by allocator cpu/mklcpu | cannot allocate memory for thread
      mmap * cannot allocate memory | cannot allocate memory | can t allocate memory | bad alloc
      enomem | unable to allocate * for an array | malloc/realloc of size * failed
      not enough memory * ram | host memory * exhausted/exceeded/oom | allocate * host memory
      out of cpu/system memory | out of ram | ray exceptions outofmemoryerror
      ran out of memory in memory space host | failed to allocate * on host
      pinned host memory * failed | paging file is too small | could not allocate bytes object""")
DEVICE_MEMORY = Rule("oom_device", "stop").with_text("""
    title: The device ran out of memory
    advice: Lower the batch size or sequence length, rematerialise more, or shard over more chips.
    anywhere: out of memory in memory space | error allocating device buffer
      exceeded hbm/vmem/smem capacity | attempting to allocate/reserve * not possible
      cuda/hip/xpu out of memory | oom when allocating tensor | resource exhausted * out of memory
      exceeded scoped vmem limit | allocated tensors when oom happens
      largest program allocations in | bfc ran out of memory | program hbm requirement
      total hbm usage | allocate * bytes in memory * hbm0/hbm1 | exceeded * vmem/hbm limit/capacity
      hlo temporaries * exceeds available hbm | cuda error out of memory
    in_errors: out of memory | outofmemoryerror | compiletimehbmoom | failed to allocate
      runtimebufferallocationfailure | runtimeprogramallocationfailure | status alloc failed
      would exceed memory | exceeds * available/capacity * hbm/vmem | insufficient hbm
      resource exhausted * hbm/vmem/allocation | resourceexhaustederror * memory/allocation/oom
      resource exhausted * allocate/allocating/reserve/memory | not enough * hbm/vmem
      hbm/vmem * exhausted/exceeded/exceeds | error loading program * memory/reserve/allocate
      dst tensor is not initialized | cudaerrormemoryallocation | compiletimescopedvmemoom
      scoped allocation with size | no executable batch size found | exceeds * device/hbm memory
      memory for the cache blocks | larger than * kv cache | enough memory * fraction/cache
      resource exhausted * vmem/smem/sflag | hbm/vmem/gpu/tpu/cuda/device oom""")
DEVICE_HELD = Rule("device_busy", "restart").with_text("""
    title: Another process holds the TPU
    advice: End the process that holds the chips, then restart; recreate the slice if they stay
      held.
    anywhere: tpu is already in use | libtpu so * already in use | in use by process with pid
      dev vfio/accel0/accel1/accel2/accel3 * busy | open iommu group
      tpu * used/use/owned by another process | devices are/is busy or unavailable
      device s is are busy | tpu/tpus/device/chip already in use | another process * using the tpu
      tpu * in use by another/pid/process | libtpu * used by another process
    in_errors: tpu/libtpu * device or resource busy | tpu platform * already registered
      dev accel0/accel1/accel2/accel3 operation not permitted
      dev accel0/accel1/accel2/accel3/accel4/accel5/accel6/accel7/vfio * busy
      dev vfio * operation not permitted | dev accel4/accel5/accel6/accel7 operation not permitted
      device or resource busy * tpu/vfio | tpu/device is busy/locked | cudaerrordevicesunavailable
      tpu * already opened/acquired/owned/locked | resource busy * iommu
      unable to create node registerinterface""")
LOCK_FILE = Rule("device_busy", "restart").with_text("""
    title: libtpu cannot take its lock file
    advice: Remove /tmp/libtpu_lockfile if nothing holds the chips, then restart.
    anywhere: libtpu multi process lockfile
    in_errors: libtpu lockfile""")
# Worded as a chip fault.
DIVERGED = Rule("user_error", "stop").with_text("""
    title: The hosts ran different programs
    advice: Make every host run the same code and collectives, with batches of the same shape.
    anywhere: unexpected peer shows up in the launch group | sync global devices name mismatch
      different launch id | caused by inconsistent tpu programs | fingerprint mismatch * module/hlo
    in_errors: mismatch between collectives | not the same on each process
      detected mismatch between collectives | different programs * hosts/workers/processes""")
# The other chips of a slice print this too when one host's process dies.
CHIP_STOPPED = Rule("hardware", "restart", "vague").with_text("""
    title: The chips stopped running the program
    advice: Restart once, and recreate the slice if the same host fails again; see /tmp/tpu_logs.
    anywhere: continuator has halted
    in_errors: driver not open | driver must be open""")
CHIP_FAULT = Rule("hardware", "restart").with_text(f"""
    title: A chip reported a fault
    advice: {CHIP_STOPPED.advice}
    anywhere: slice failure chip/ici/hardware | chip driver error | error interrupt fatal true
      halted unexpectedly/prematurely | uncorrectable ecc/error/hbm/nvlink | fallen off the bus
      ici link/links * down/failure/failed/error | hbm parity/ecc error | double bit ecc | nvrm xid
      halt is unexpected | caused by bad tpu/sparsecore/tensorcore | caused by a networking issue
      silent data corruption detected | sdc detected
      uncorrectable * error/errors detected/encountered | hardware error * mce/cpu/bank/corrected
      mce hardware error | pcie bus error * uncorrected/fatal
      detected * bad/faulty chip/chips/hardware | gpu is lost | gpu requires reset
      fatal error interrupt | remove the hosts from the fleet
      state ready * health unhealthy/timeout | got async event port error
    in_errors: hardware error/failure/fault | ecc error | tpu/chip/device is unhealthy
      bad/faulty chip | tpu * is not healthy | tpu * health unhealthy | ici failure/error
      program or fatal error | tpu driver * error state | machine check | uncorrectable
      parity error | ici * down/unhealthy/timeout/timed/failed/fault/fatal | link is/went down
      chip * failed/fault/reset/unhealthy/unresponsive | unhealthy tpu/tpus/chip/chips/device
      bad hardware | hardware * faulty/malfunction | xid # | nvlink error
      tpu driver error/fault/failure | tensorcore/sparsecore * halted/fault
      device * fatal/unrecoverable error state | chip/firmware/pcie error/failure
      overheated/overheating * chip/tpu | thermal shutdown | tpu * is unhealthy
      tpu/tpus are/became unhealthy""")
NO_CAPACITY = Rule("transient", "wait").with_text("""
    title: The zone has no capacity
    advice: Wait in line for capacity, or try another zone.
    anywhere: no more capacity in the zone | insufficient reserved capacity
      zone resource pool exhausted | does not have enough resources available
      insufficient capacity | stockout | resource pool exhausted
    in_errors: not enough capacity | no capacity | out of capacity | resourcesunavailableerror""")
OTHER_QUOTA = Rule("user_error", "stop").with_text("""
    title: A Compute Engine quota is used up
    advice: Raise that quota, or use internal addresses and smaller disks.
    anywhere: in use addresses limit/exceeded | ssd/disks total gb limit/exceeded""")
TPU_QUOTA = Rule("transient", "recreate").with_text("""
    title: The TPU quota is used up
    advice: Delete preempted slices and dead queued resources, which still count, then recreate.
    anywhere: quota limit * exhausted/exceeded | perprojectperzonefortpuapi""")

# Services and credentials.
# Often wrapped in an error about credentials.
SERVICE_TROUBLE = Rule("transient", "restart").with_text("""
    title: A service failed for the moment
    advice: Restart after a pause; the credentials are probably fine.
    anywhere: metadata server unavailable | we encountered an internal error
      transmission of request * has been stuck
    in_errors: http/code/status/error/httperror 429/500/502/503/504 | 500/502/503/504 server error
      service unavailable | serviceunavailable | internalservererror | internal server error
      bad gateway | gateway timeout/time | too many requests | toomanyrequests | backenderror
      rate limit | ratelimitexceeded | temporary failure in name resolution | retry attempts failed
      an internal error has occurred | transporterror
      metadata google internal * timed/refused/unreachable/retries
      response 408/429/500/502/503/504 | http/code/status/error 408/520/522/524 | 429 client error
      500/502/503/504 get/post/put/patch/internal/service/backend
      service/server * temporarily/currently unavailable | slowdown * request
      reduce your request rate | rate limited | badgateway | gatewaytimeout
      metadata server/service * unavailable/failed/unreachable/timed/timeout
      failed to retrieve * metadata | try again later | backend error
      retry limit/deadline exceeded | retries exhausted | unexpected response from gcs
      curle * timedout/recv/send/resolve | timeout of * exceeded last exception
      unavailable/deadline * storage/www/oauth2 googleapis | unavailable/deadline * gs/curl
      quota * exceeded/exhausted | exceed/exceeded/exceeds quota""")
LOGIN = Rule("auth", "stop").with_text("""
    title: A login or a key is needed
    advice: Pass a valid key with --secret, or use the slice's service account.
    anywhere: api key not configured | reauthentication failed/required | reauthentication is needed
      cannot access gated repo | access to model * is restricted | paste an api key
      do not currently have an active account | problem refreshing your current auth
      wandb enter your choice
    in_errors: invalid grant | gatedrepoerror | gated repo/dataset | no api key | token is required
      not logged in | login required | please log/login * in/first | localtokennotfounderror
      api key * invalid/missing/required/must/set | token * revoked | kaggle json
      billing * disabled/closed/enabled | requester pays bucket""")
CREDENTIALS = Rule("auth", "stop").with_text("""
    title: Access was refused
    advice: Give the slice's service account the missing role, or pass the key with --secret.
    anywhere: does not have storage * access | anonymous caller | accessdeniedexception
      insufficient authentication scopes | provided scope s are not authorized
    in_errors: http/code/status/error/httperror 401/403 | 401/403 client/forbidden/unauthorized
      forbidden 403 | unauthenticated | unauthenticatederror | defaultcredentialserror
      refresherror | invalid credentials | permissiondenied | permissiondeniederror * gs/http/https
      permission denied * gs/storage/http/bucket | permission * denied on resource
      caller does not have permission | nocredentialserror | default credentials
      authenticationerror | invalid api/user/access key/token | accessdenied
      unable to locate credentials | response 401/403 | unauthorized | forbidden * url/http/https/gs
      401/403 get/post/put/patch/invalid/anonymous/permission/request/access | not authorized
      access denied/forbidden/restricted | not/t have permission/permissions/access
      insufficient permission/permissions | insufficientpermissions
      permission error * upsertbucket | permission denied * upsertbucket/wandb/iam/project/caller
      wandb * permission denied | authentication failed/required/error | failed to authenticate
      must be authenticated | requires authentication | invalid authentication/jwt/username
      invalidaccesskeyid | signaturedoesnotmatch | credentials * missing/invalid/found
      could not * credentials | missing/no credentials | invalid token passed
      google auth exceptions | required * permission for | private or gated
      permission denied error executing | no such file * adc/credentials json""")
EXPIRED = Rule("auth", "restart").with_text("""
    title: A token expired
    advice: Restart for a fresh token, and renew the key or the login if it happens again.
    in_errors: token/credentials/key * expired | expiredtoken | expired token/credentials""")
HOST_KEY = Rule("auth", "stop").with_text("""
    title: A host's SSH key has changed
    advice: If the host was replaced, forget its old key and connect again.
    anywhere: remote host identification has changed | host key verification failed""")
HOST_NOT_READY = Rule("transient", "wait", "vague").with_text("""
    title: A host was not ready
    advice: Wait for the host to finish booting, then try it again.
    anywhere: could not get lock var | dpkg frontend lock | permission denied publickey
      exited with return code 255 | ssh connect to host""")
NETWORK_TROUBLE = SERVICE_TROUBLE.with_text("""
    in_errors: max retries exceeded | read/write operation timed out | read timed out
      remotedisconnected | incompleteread | chunkedencodingerror | ssleoferror
      eof occurred in violation | could not resolve host | couldn t resolve host
      name or service not known | curl error | libcurl code | network is unreachable
      transport endpoint is not connected | retryerror | stale file handle
      errno 5 input output error | urlopen error | please try again | errno 110
      connectionerror * http/https/hub | sslerror | gaierror | servernotfounderror
      couldn t connect to * https/server/huggingface | couldn t reach | check your * connection
      internet connection | network error | networkerror | connection broken | server disconnected
      remote end closed connection | response ended prematurely | payload is not completed
      ssl * handshake/syscall/decryption | handshake operation timed out | nameresolutionerror
      failed to resolve | dns resolution failed | no address associated with hostname
      httpsconnectionpool | httpconnectionpool | protocolerror | run initialization has timed out
      error communicating with wandb | wandb * timed out | consistency check failed * size
      checksum mismatch while downloading | errno 107/116 | input output error
      download * timed/interrupted | request timed out | connection reset/aborted * gs
      connection aborted connectionreseterror | unavailable unexpected response code""")

# The loss, checkpoints and versions.
NOT_FINITE = Rule("nan", "stop").with_text("""
    title: The loss is not finite
    advice: Go back to the last checkpoint with a finite loss; lower the learning rate or check the
      data.
    anywhere: loss is/was/became nan/inf/infinite | loss is not finite | due to nan/inf
      nan loss detected/encountered/during | diverged with loss | invalid loss terminating
      nan/nans detected/encountered in * loss/gradients | non finite loss
      loss scale already at minimum | minimum loss scale reached
      nan/inf loss * stopping/aborting/exiting/terminating
      loss * is nan * stopping/aborting/exiting | training diverged | model diverged
      loss exploded/diverged | nan in loss | loss contains/has nan/nans | loss went/turned nan
      loss is not a number
    in_errors: nan/inf loss | loss nan | floatingpointerror | invalid value nan/inf encountered
      tensor had nan/inf | returned nan values | nanlossduringtrainingerror | found/detected nan
      nan/nans detected/encountered/found | contains nan/nans | is non finite | is nan
      nan/nans/inf in * loss/gradient/gradients/grads/output/logits/weights/parameters
      nan or/and inf/infs/infinity | inf or nan | infs or nans
      nan/nans values/value/gradient/gradients | non finite | nonfinite | not finite
      nan in summary histogram | got/encountered/generated/produced nan/nans | nan generated
      detected infinity or nan | naninf | loss * nan | are nan | nanerror | nanlosserror
      contain/has nan/nans""")
BROKEN_CHECKPOINT = Rule("checkpoint", "restart").with_text("""
    title: A checkpoint is incomplete or damaged
    advice: Resume from the previous complete checkpoint; move this one aside if it is chosen again.
    anywhere: found incomplete checkpoint
    in_errors: incomplete/corrupt/corrupted/invalid checkpoint
      checkpoint * corrupt/corrupted/incomplete | commit success txt
      error opening * zarr/zarr3/ocdbt driver | pytorchstreamreader failed | unpicklingerror
      safetensorerror | not an sstable | unable to open table file | zarray
      data loss * ocdbt/checkpoint/ckpt | datalosserror * checkpoint/ckpt/checksum
      truncated file eof | no structure could be identified | manifest ocdbt | ran out of input
      pickle data was truncated | invalid load key | failed finding central directory
      error while deserializing header | metadataincompletebuffer | file signature not found
      bad object header | too short to be an sstable | calculated on the restored bytes
      unpack b received extra data | unpackb * incomplete | msgpack exceptions
      checkpoint * truncated/partial/partially/unfinished/finalized/damaged
      unexpected eof expected # more bytes | in ocdbt database | read less bytes than requested
      truncated checkpoint | storage has wrong size""")
WRONG_CHECKPOINT = Rule("checkpoint", "stop").with_text("""
    title: The checkpoint does not fit the model
    advice: Point the run at a checkpoint of this model, or start it under a new name.
    in_errors: in loading state dict | size mismatch for | key s in state dict
      not found in checkpoint | not compatible with the stored shape | restore item * not match
      checkpoint * mismatch/incompatible | mismatch * checkpoint | checkpoint * not match
      match * in/from checkpoint | restoring from checkpoint failed | state dict * not match
      tree structure/structures * checkpoint/restore/disk | dict key mismatch * restore/checkpoint
      target dict keys and state dict keys | missing field * in state dict
      while restoring/deserializing * shape/field/path | unknown field * in state dict
      missing/unexpected key/keys * checkpoint
      checkpoint * missing/different/unexpected key/keys/shape/structure
      shape * in/from checkpoint | stored shape | load a weight file containing
      layer count mismatch | objects could not be loaded | could not be found in checkpoint
      loaded state dict * match/different | checkpoint * t match
      error when restoring from checkpoint | requested shape * not compatible
      layer * expected # variables | assign requires shapes of both""")
VERSIONS = Rule("version_mismatch", "stop").with_text("""
    title: Installed versions do not match
    advice: Install matching versions of the framework, libtpu and their extensions, and pin them.
    anywhere: mismatched pjrt plugin | failed to deserialize the mosaic module
      this version of jax requires | jaxlib version * incompatible/newer | libtpu * too old
      compiled using numpy * cannot be run | jaxlib * requires * libtpu
      plugin version * not compatible with | pjrt plugin * version * older/newer
      loaded runtime cudnn library * compiled with | driver library version mismatch
    in_errors: undefined symbol | symbol not found | pjrt api version | unexpected pjrt * size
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
      jaxlib/xlac * incompatible function arguments
      execute/compile incompatible function arguments | messagefactory object has no attribute
      cannot import name * packages | config object has no attribute define/jax
      unrecognized config option jax | unregistered operation * stablehlo/mosaic/tpu
      could not find registered transfer manager | libtpu version * mismatch/required/expected
      requires/needs tensorflow/jax/keras/numpy #/version
      requires/needs torch/jaxlib/transformers/python #/version
      requires/needs pytorch/flax/accelerate/protobuf #/version
      module optax/scipy/etils/accelerate/jaxtyping * has no attribute
      module chex/pil/tensorstore/datasets/tf * has no attribute
      module haiku/google/transformers/huggingface/np * has no attribute
      no module named jax/jaxlib/flax/keras/tensorflow/orbax/numpy core/xla/nn/compat/api
      cannot import name * from optax/scipy/datasets
      cannot import name * from chex/huggingface/typing
      cannot import name * from numpy/accelerate/collections
      unsupported mosaic/stablehlo/ir version | plugin is likely built with
      no module named jax/flax/tensorflow/numpy contrib/config/lib/nnx/utils/abstract
      no module named jaxlib/keras/orbax contrib/config/lib/nnx/utils/abstract
      no module named jax/flax/tensorflow/numpy extend/linear/optim/checkpoint/layers/util
      no module named jaxlib/keras/orbax extend/linear/optim/checkpoint/layers/util""")
NO_CHECKPOINT = Rule("checkpoint", "stop").with_text("""
    title: The checkpoint to load is not there
    advice: Check the checkpoint's path, and that every host can see it.
    in_errors: no checkpoint/checkpoints found/at/in | checkpoint * not found/exist
      not/t find * checkpoint | tensorslicereader * find any matching | no steps found
      not a valid checkpoint | no valid checkpoint/checkpoints | checkpoint * t exist
      no such file or directory * checkpoint/ckpt | no file named * model/pytorch/flax
      savedmodel file does not exist | failed to find * checkpoint
      no checkpoint/checkpoints * found""")
# A worker that has died makes the others wait like this too.
CHECKPOINT_STALLED = Rule("checkpoint", "restart", "echo").with_text("""
    title: The workers timed out waiting for a checkpoint
    advice: Restart from the last complete checkpoint; if its storage is slow, raise the save's
      timeout.""")

# Hangs and lost peers.
STUCK_COLLECTIVE = Rule("hang", "restart", "echo").with_text("""
    title: A collective never completed
    advice: Restart, and compare the workers' stacks to see which one the others were waiting for.
    anywhere: collective operation timeout | has been waiting for * may be stuck
      termination timeout for * exceeded | watchdog got stuck | timeout at nccl work
      failure detected by watchdog | waiting * rendezvous * may be stuck
      expected # threads to join the rendezvous | timed out waiting * for send/recv operation""")
OLD_ATTEMPT = Rule("peer_lost", "restart", "vague").with_text("""
    title: A process of an earlier attempt is still there
    advice: Stop the trainer on every worker, then start them all together.
    anywhere: with a different incarnation | failed to add port to server
      no address added out of total
    in_errors: address already in use | eaddrinuse | failed to bind | already registered * task
      task * already registered/connected""")
NEVER_JOINED = Rule("peer_lost", "restart", "echo").with_text("""
    title: A worker never joined
    advice: Check that the command starts on every host and that the coordinator's port is open.
    anywhere: run your code on all tpu hosts | coordinationservice registertask
      pjrt client connect | waiting to connect to client mesh master
      tpu backend initialization is taking | still waiting for response from worker
    in_errors: wait for all tasks to register | failed to connect to * mesh master | clients joined
      timed out * initializing process group | client socket has timed out | getkeyvalue timed out
      rendezvoustimeouterror | timed out * topology | failed to establish slicebuilder
      failed to connect to remote server | waitforconnected | failed to retrieve mesh configuration
      store based barrier | tpu initialization failed * connect/deadline/timed/unavailable/grpc
      timed out * waiting for clients/workers/hosts/peers/tasks | not all * joined/connected
      failed to connect to * coordinator/master/8471/8476""")
PEER_GONE = Rule("peer_lost", "restart", "echo").with_text("""
    title: It lost contact with another worker
    advice: Restart all workers together, and read the log of the one that went quiet first.
    anywhere: jax distributed service detected fatal errors | heartbeat timeout | pollforerror
      stopped sending heartbeats | barrier timed out | shutdown barrier * failed | socket closed
      connection closed by peer | another task died | polled an error from coordination
      failed to connect to all addresses | due to a preemption in a connected worker
      different device incarnation | task * has been set to error | leader * preempted died
      slice failure sw inject | worker * was marked dead
      lost connection to/with * worker/coordinator/peer/host
      ranks # failed to pass monitoredbarrier | node it was running on is dead
      actor died unexpectedly | its node has died | connection closed by remote peer
    in_errors: gloo * failed/error/timeout/timed | coordination service/agent
      coordinationserviceerror | barrier failed | ncclremoteerror | remote process exited
      nccl communicator was aborted | distnetworkerror | diststoreerror | tcpstore
      worker was restarted | lame workers | failed to meet rendezvous | session * is not found
      slice failure | detected failure | timed out waiting for * barrier/processes
      rendezvousconnectionerror | transport closed | actor died unexpectedly | nodediederror
      workercrashederror | coordinationservice | worker job * restarted
      unable to find a context id | missed too many heartbeats
      heartbeat * failed/missed/timed/lost | peer * closed/died/disconnected/unreachable/down
      remote worker/task/peer * failed/died/crashed/unavailable
      another/other task/worker/process/rank * failed/died/crashed
      worker/task/host/node * is unreachable/disconnected/dead | ncclsystemerror * connection/socket
      actordiederror | rayactorerror | actorunavailableerror | ownerdiederror | recvbufresponse
      collective ops is aborted | keepalive watchdog | goaway | stream removed
      sync global devices * timed/timeout/deadline | barrier * timeout/timed | rendezvousclosederror
      session master detected | cancelled by teardown | failed to recv got 0 bytes
      client mesh is unhealthy | cluster check alive failed | check health failed | raylet died
      localrayletdiederror""")
WATCHDOG = Rule("hang", "restart", "vague").with_text(f"""
    title: It stopped making progress
    advice: {STUCK_COLLECTIVE.advice}
    anywhere: hang/deadlock detected | detected a hang/deadlock | watchdog timeout/expired/fired
      ^ timeout 0/1 * $ | no progress for/in * seconds/minutes | training is stuck/hung
      hanging detected | detects a hang | watchdog triggered/barked | step has not incremented
      no progress * timeout/aborting/killing | not made * progress in/for
      training/job/step/worker/process stalled/hung
      training/job/step/worker/process is/appears/seems stuck/hung/hanging/stalled
      blocked for more than # seconds | soft lockup | stall detected | stalled ranks
      waiting for remainder of ranks | timed out waiting for # graphs
      no heartbeat/output/steps for/in # | been stuck for
      execution * did not complete/finish within
    in_errors: hang | hung | deadlock | deadlocked | stuck | stalled | dataloader timed out
      step timed out | timed out * next batch | hangerror/watchdogerror | watchdog * timed out""")

# Less specific wording, and mistakes in the program.
CHECKPOINTING = Rule("checkpoint", "restart", "vague").with_text("""
    title: Saving or loading a checkpoint failed
    advice: Restart from the last complete checkpoint, and check its folder if this happens again.
    anywhere: checkpointing failed | checkpoint save/saving/restore/loading/write failed
    in_errors: save failed | failed/unable to save/restore/load/write * checkpoint
      orbax checkpoint tmp | error saving/restoring/loading * checkpoint | checkpointexception
      stepalreadyexistserror | restore data location
      failed/unable/cannot/could/t * load/restore/save weights/checkpoint/checkpoints
      destination * already exists | checkpoint * already exists | invalidcheckpointerror
      error while/when/in saving/restoring/loading * checkpoint | weights only load failed
      restorev2 | savev2 | mergev2checkpoints | tensorstore spec
      checkpoint path should be absolute | restore/restored/restoring * tree/pytree/structure""")
BAD_COMMAND = Rule("user_error", "stop").with_text("""
    title: The command is wrong
    advice: Fix the command or its settings and run again.
    anywhere: error unrecognized arguments | error the following arguments are required
      error argument * invalid/expected | flags parsing error | unknown command line flag
      unknown flag/flags in xla flags | command not found $ | can t open file * errno
      error no such option | ^ unknown setting | has no value write | ^ cannot join * as worker
      python/python3 no module named | error while finding module specification
      syntax error near unexpected token | bash * no such file or directory $
      could not override * hydra | mismatched input * expecting | error invalid value for
      error missing option/argument | could not consume arg | bad interpreter
      bash/sh * permission denied $ | bash/sh * unbound variable $ | ^ sh # * not found $
      flag * must have a value | too many command line arguments
      unknown flag/flags in * flags/args""")
# Nothing more is known than that a client raised it. Most of these are told by their frames.
CLIENT_TROUBLE = SERVICE_TROUBLE._replace(strength="vague").with_text("""
    in_errors: commerror | localentrynotfounderror | filenotfounderror hf/https
      connectionerror""")
CONNECTION_LOST = PEER_GONE.with_text("""
    title: A connection broke
    in_errors: connection reset/refused/aborted/closed | broken pipe | unavailableerror
      runtimeerror/xlaruntimeerror/jaxruntimeerror/status/access unavailable | deadline exceeded
      deadlineexceedederror | no route to host | brokenpipeerror | connectionreseterror
      connectionrefusederror | unavailable * socket/connection/connect/grpc/os
      statuscode unavailable | grpc status 14 | software caused connection abort""")
NO_TPU = Rule("version_mismatch", "stop", "vague").with_text("""
    title: The framework found no usable TPU
    advice: Check the runtime image and that libtpu is installed, as by pip install 'jax[tpu]'.
    anywhere: failed to get global tpu topology | has tpu chips but | no jellyfish device found
    in_errors: failed to open libtpu | no tpu/tpus * found | no tpu devices | unknown backend tpu
      no opkernel * configuredistributedtpu | no tpu platform registered/found
      tpuplatform is not available | no * device found * jax platforms | no ba16c7433 device
      no accelerator/accelerators found
      unable to initialize backend * found/libtpu/known/available/unimplemented/installed
      backend * failed to initialize * found/libtpu/available | no platforms that are instances of
      tpu * not found in the cluster | cannot find any tpu cores
      no matching devices found for * tpu | missing xla configuration | pjrt device is not set
      no supported devices found | libtpu * cannot open shared | no xla devices
      no tpu platform available""")
ON_CPU = NO_TPU._replace(strength="hint").with_text("""
    title: No TPU was found, so it fell back to the CPU
    anywhere: no gpu tpu found | tpu may be present * falling back to cpu""")
# Words that a mistake in the program can also produce, so more specific rules come first.
OUTDATED = VERSIONS.with_text("""
    in_errors: was/been removed in/from | deprecated and * removed
      no longer supported/available/exists | upgrade/update/downgrade * pip install
      only supported/available in/from/since * version | unexpected keyword argument a min/max
      versions * match/mismatch/incompatible/differ | version * not compatible/supported
      version * does not match | version * too old/new | requires * version * found/installed/have
      please upgrade/downgrade | minimum * version * required/is
      version * or higher/newer/later/above | version * out of date""")
# uv has other words for an index that it cannot reach.
UNSATISFIABLE = VERSIONS.with_text("""
    title: uv found no versions that fit
    advice: Correct the packages' names or versions, and launch the run again.
    anywhere: requirements are unsatisfiable""")
# pip says the same when it cannot reach its index.
UNINSTALLABLE = VERSIONS._replace(action="restart", strength="vague").with_text("""
    title: pip found no versions that fit
    in_errors: resolutionimpossible | no matching distribution found
      could not find a version that satisfies""")
BAD_PROGRAM = Rule("user_error", "stop").with_text("""
    advice: Fix the error and run again; if only one worker has it, look for stale files there.
    in_errors: modulenotfounderror | importerror | syntaxerror | indentationerror | taberror
      nameerror | unboundlocalerror | notimplementederror | incompatible shapes | shape mismatch
      shapes cannot be multiplied | cannot reshape | must match the size of tensor
      is invalid for input of size | could not be broadcast | dimensions must be equal
      shapes * incompatible | divisible by
      runtimeerror/xlaruntimeerror/jaxruntimeerror invalid argument
      runtimeerror/xlaruntimeerror/jaxruntimeerror/access unimplemented | unimplementederror
      unexpected keyword argument | required positional argument/arguments
      expected all tensors to be on | contracting dimensions | file system scheme * not implemented
      not an xla tensor | check failed xtensor | runtime is already initialized
      must be called before any jax | should only be called once
      cannot replicate if number of devices | unsupported nprocs | detected unsupported operations
      must be a compile time constant | no registered * opkernel | operatornotallowedingrapherror
      inaccessibletensorerror | recursionerror
      hydra errors configcompositionexception/missingconfigexception | errno 18/38/95
      os error 18/38/95 | does not require grad | backward through the graph a second
      modified by an inplace operation | expected scalar type | expected * dtype but got/found
      must have the same dtype/shape | sizes of tensors must match | stack expects each tensor
      expected input * channels | not implemented for half/bfloat16/long/int | shapeutil compatible
      bootstrapping phase | can t pickle | cannot pickle | cannot re initialize cuda
      marked as ready twice | marked ready only once | expected to have finished reduction
      dimension out of range | not a valid model identifier | invalid * worker addresses specified
      expected # worker addresses""")
DATA_ENDED = Rule("user_error", "restart", "vague").with_text("""
    title: The data ran out
    advice: Repeat the dataset, or train for fewer steps.
    in_errors: stopiteration | outofrangeerror | end of sequence | run/ran out of * data""")
# The program's own doing, though another batch or another attempt may get past it.
BAD_INPUT = Rule("user_error", "restart", "vague").with_text("""
    advice: Check the data and the code that it names; a restart helps only if it was chance.
    in_errors: invalid argument | unimplemented | corrupted/truncated record at | dataloss * record
      expected comparison type | device side assert | index * out of range/bounds
      unidentifiedimageerror | image file is truncated | unicodedecodeerror | jsondecodeerror
      arrowinvalid | datasetgenerationerror | uninitialized value
      check failed * size/sizes/shape/shapes/dim/dims/rank/dimensions * vs | too many open files
      not found * file/bucket | specified bucket does not exist | array/buffer has been deleted
      buffer has been donated | requires more parameters | no such object | response code 404
      404 client error | check failed at cancast | unsupported xla type""")

# How a process ended, with no reason given.
KILLED = Rule("unknown", "restart", "killed").with_text("""
    title: It was killed by SIGKILL
    advice: Restart, and look in the kernel's log for the OOM killer if it happens again.
    anywhere: ^ killed $ | sh/bash line * killed | signal sigkill | signals sigkill
      signal 9 sigkill | exitcode 9 pid | exit code/status 137 | ^ sigkill $ | ^ # killed
      # killed python/python3/torchrun/accelerate/nohup/bash/sudo/uv | zsh killed | ^ killed 9 $
      return code 9 $ | exited with code/status 137 | exited with exit code 137 | killed by signal 9
      exited on signal 9 | terminated by/with signal 9 | exitcode/returncode 137
      exit codes of the workers are sigkill | srun error * killed $ | failed exitcode 9
      exit/exited with status code 137/247 | exit/exited with code/status 247
    in_errors: with exit code 9""")
# Launchers also end the surviving processes of a host with SIGTERM once one has failed.
SIGNALLED = Rule("preempted", "recreate", "exited").with_text(f"""
    title: It was ended by SIGTERM, as in a preemption
    advice: {PREEMPTED.advice}
    anywhere: sigterm received by pid | ^ terminated $ | got/received signal 15 | signal sigterm
      received signals sigterm | received 15 death signal | exited with code/status 143
      exit code/status 143 | raising signal 15 | exitcode 15 pid | failed exitcode 15""")
CHILD_DIED = Rule("unknown", "restart", "exited").with_text("""
    advice: Restart, and read the end of the log if it happens again.
    anywhere: sigquit from a child
    in_errors: brokenprocesspool | childfailederror | processexitedexception | calledprocesserror
      terminated with exit code/signal | dataloader worker * exited/killed
      process * terminated with signal | keyboardinterrupt | systemexit | exceptiongroup
      terminated/exited unexpectedly | terminated abruptly | terminatedworkererror
      see root cause above | enginedeaderror""")
CRASHED = Rule("unknown", "restart", "vague").with_text("""
    title: It crashed in native code
    advice: Restart, and look in /tmp/tpu_logs if it happens again.
    anywhere: fatal python error | segmentation fault | core dumped | terminate called
      check failure stack trace | sigsegv/sigabrt/sigbus/sigill/sigfpe * received by pid
      illegal instruction | double free or corruption | free invalid pointer | ^ aborted $
      ^ unhandled exception $ | raising signal 6/11 | ^ bus error""")
RUNTIME_ERROR = CHILD_DIED._replace(strength="vague").with_text("""
    in_errors: xlaruntimeerror | jaxruntimeerror | bad statusor access | internalerror
      unknownerror | abortederror | cancellederror | resource exhausted | resourceexhaustederror
      cuda/nccl error | distbackenderror | runtimeerror tensorflow compiler | check failed
      non ok status | ret check failure | compilation failure | unable to initialize backend
      backend * failed to initialize | tpu initialization failed | failed to initialize tpu
      session is closed | ^ timeouterror $ | ^ eoferror $ | cudnn/cublas status
      internal assert failed | please file a bug""")
# Trainers print these and go on, so they count only as a log's last words.
NAN_LOGGED = NOT_FINITE._replace(strength="hint").with_text("""
    anywhere: loss nan | loss tensor/array/is nan | nan loss | nan or inf found
      grad/gradient norm nan | nan/nans detected/encountered/found | detected/found nan/nans
      non finite gradient/gradients | ppl/perplexity/cost nan""")
STACK_DUMP = WATCHDOG._replace(strength="hint").with_text("""
    title: Its stacks were dumped, as is done when it hangs
    anywhere: ^ thread # idle/active * mainthread | ^ thread * most recent call first $""")

# Lines that count only if they show nothing else.
FINISHED = HARMLESS.with_text("""
    title: Training had finished
    anywhere: training complete/completed/finished/done $ | finished/done training $
      training complete/completed/finished successfully/in | finished step * digest
      training completed do not forget | train runtime * train loss | fit stopped max * reached
      training stopped target * reached/achieved | training stopped * early/patience/converged
      training stopped reached max/maximum | training stopped max/maximum * reached""")
# For a server, this is what the first step is for a trainer.
SERVING = HARMLESS.with_text("""
    anywhere: application startup complete | server is fired up""")
# Ordinary words, which count only with the exit status for wrong usage.
BAD_SETTING = BAD_COMMAND.with_text("""
    anywhere: cannot be * use | ^ usage | run name cannot start with | would ignore dataset path
      dataset path * is not a file | use a vocab size of""")

# No phrases show these. The code that weighs a log chooses them.
ACCESS_LOST = Rule("auth", "restart").with_text("""
    title: Access was refused after training had begun
    advice: If it happens again, give the slice's service account the missing role.""")
ACCESS_LAPSED = Rule("transient", "restart").with_text("""
    title: Access that had worked was refused for the moment
    advice: Restart after a pause, and check the credentials if it happens again.""")
STARTED_OVER = Rule("checkpoint", "stop", "hint").with_text("""
    title: Training began again from zero although it had saved
    advice: Check the run's name and that every host sees its checkpoints, before they are
      overwritten.""")
EXCEPTION = Rule("user_error", "restart", "vague").with_text("""
    advice: Restart in case it was chance, and fix the error if it comes back.""")
GAVE_UP = Rule("unknown", "restart", "vague").with_text("""
    title: The trainer stopped before its last step
    advice: Restart it, and look into the reason that it gives if this happens again.""")
UNEXPLAINED = RUNTIME_ERROR._replace(in_errors="")

RANKED = tuple(value for value in globals().values() if isinstance(value, Rule))
NOTICES = (MAINTENANCE, PREEMPTED, TERMINATED)  # the host is going away
