"""Failures of the trainer, its checkpoints and the services that it calls."""

from __future__ import annotations

from .signs import Sign

_FIX = "Fix the error and run again; if only one worker has it, look for stale files there."

SERVICE_TROUBLE = Sign(
    "transient",
    "restart",
    "A service failed for the moment",
    "Restart after a pause; the credentials are probably fine.",
    """metadata server unavailable | we encountered an internal error
    transmission of request * has been stuck""",
    """http/code/status/error/httperror 429/500/502/503/504 | 500/502/503/504 server error
    service unavailable | serviceunavailable | internalservererror | internal server error
    bad gateway | gateway timeout/time | too many requests | toomanyrequests | backenderror
    rate limit | ratelimitexceeded | temporary failure in name resolution | retry attempts failed
    an internal error has occurred | transporterror
    metadata google internal * timed/refused/unreachable/retries | response 408/429/500/502/503/504
    http/code/status/error 408/520/522/524 | 429 client error
    500/502/503/504 get/post/put/patch/internal/service/backend
    service/server * temporarily/currently unavailable | slowdown * request
    reduce your request rate | rate limited | badgateway | gatewaytimeout
    metadata server/service * unavailable/failed/unreachable/timed/timeout
    failed to retrieve * metadata | try again later | backend error | retry limit/deadline exceeded
    retries exhausted | unexpected response from gcs | curle * timedout/recv/send/resolve
    timeout of * exceeded last exception | unavailable/deadline * storage/www/oauth2 googleapis
    unavailable/deadline * gs/curl | quota * exceeded/exhausted | exceed/exceeded/exceeds quota""",
)
NETWORK_TROUBLE = SERVICE_TROUBLE._replace(
    anywhere="",
    in_errors="""max retries exceeded | read/write operation timed out | read timed out
    remotedisconnected | incompleteread
    chunkedencodingerror | ssleoferror | eof occurred in violation
    could not resolve host | couldn t resolve host | name or service not known | curl error
    libcurl code | network is unreachable | transport endpoint is not connected | retryerror
    stale file handle | errno 5 input output error | urlopen error | please try again | errno 110
    connectionerror * http/https/hub | sslerror | gaierror | servernotfounderror
    couldn t connect to * https/server/huggingface | couldn t reach | check your * connection
    internet connection | network error | networkerror | connection broken | server disconnected
    remote end closed connection | response ended prematurely | payload is not completed
    ssl * handshake/syscall/decryption | handshake operation timed out | nameresolutionerror
    failed to resolve | dns resolution failed | no address associated with hostname
    httpsconnectionpool | httpconnectionpool | protocolerror
    run initialization has timed out | error communicating with wandb
    wandb * timed out | consistency check failed * size | checksum mismatch while downloading
    errno 107/116 | input output error | download * timed/interrupted | request timed out
    connection reset/aborted * gs | connection aborted connectionreseterror
    unavailable unexpected response code""",
)
# Nothing more is known than that a client raised it. Most of these are told by their frames.
CLIENT_TROUBLE = SERVICE_TROUBLE._replace(
    anywhere="",
    in_errors="commerror | localentrynotfounderror | filenotfounderror hf/https | connectionerror",
    standing="vague",
)
LOGIN = Sign(
    "auth",
    "stop",
    "A login or a key is needed",
    "Pass a valid key with --secret, or use the slice's service account.",
    """api key not configured | reauthentication failed/required | reauthentication is needed
    cannot access gated repo | access to model * is restricted | paste an api key
    do not currently have an active account | problem refreshing your current auth
    wandb enter your choice""",
    """invalid grant | gatedrepoerror | gated repo/dataset | no api key | token is required
    not logged in | login required | please log/login * in/first | localtokennotfounderror
    api key * invalid/missing/required/must/set | token * revoked | kaggle json
    billing * disabled/closed/enabled | requester pays bucket""",
)
CREDENTIALS = Sign(
    "auth",
    "stop",
    "Access was refused",
    "Give the slice's service account the missing role, or pass the key with --secret.",
    """does not have storage * access | anonymous caller | accessdeniedexception
    insufficient authentication scopes | provided scope s are not authorized""",
    """http/code/status/error/httperror 401/403 | 401/403 client/forbidden/unauthorized
    forbidden 403 | unauthenticated | unauthenticatederror | defaultcredentialserror | refresherror
    invalid credentials | permissiondenied | permissiondeniederror * gs/http/https
    permission denied * gs/storage/http/bucket | permission * denied on resource
    caller does not have permission | nocredentialserror | default credentials
    authenticationerror | invalid api/user/access key/token | accessdenied
    unable to locate credentials | response 401/403 | unauthorized
    forbidden * url/http/https/gs
    401/403 get/post/put/patch/invalid/anonymous/permission/request/access | not authorized
    access denied/forbidden/restricted | not/t have permission/permissions/access
    insufficient permission/permissions | insufficientpermissions | permission error * upsertbucket
    permission denied * upsertbucket/wandb/iam/project/caller | wandb * permission denied
    authentication failed/required/error | failed to authenticate | must be authenticated
    requires authentication | invalid authentication/jwt/username | invalidaccesskeyid
    signaturedoesnotmatch | credentials * missing/invalid/found | could not * credentials
    missing/no credentials | invalid token passed | google auth exceptions
    required * permission for | private or gated | permission denied error executing
    no such file * adc/credentials json""",
)
ACCESS_LOST = Sign(
    "auth",
    "restart",
    "Access was refused after training had begun",
    "If it happens again, give the slice's service account the missing role.",
)
ACCESS_LAPSED = Sign(
    "transient",
    "restart",
    "Access that had worked was refused for the moment",
    "Restart after a pause, and check the credentials if it happens again.",
)
EXPIRED = Sign(
    "auth",
    "restart",
    "A token expired",
    "Restart for a fresh token, and renew the key or the login if it happens again.",
    in_errors="token/credentials/key * expired | expiredtoken | expired token/credentials",
)
HOST_KEY = Sign(
    "auth",
    "stop",
    "A host's SSH key has changed",
    "If the host was replaced, forget its old key and connect again.",
    "remote host identification has changed | host key verification failed",
)
NOT_FINITE = Sign(
    "nan",
    "stop",
    "The loss is not finite",
    "Go back to the last checkpoint with a finite loss; lower the learning rate or check the data.",
    """loss is/was/became nan/inf/infinite | loss is not finite | due to nan/inf
    nan loss detected/encountered/during | diverged with loss | invalid loss terminating
    nan/nans detected/encountered in * loss/gradients | non finite loss
    loss scale already at minimum | minimum loss scale reached
    nan/inf loss * stopping/aborting/exiting/terminating | loss * is nan * stopping/aborting/exiting
    training diverged | model diverged | loss exploded/diverged | nan in loss
    loss contains/has nan/nans | loss went/turned nan | loss is not a number""",
    """nan/inf loss | loss nan | floatingpointerror | invalid value nan/inf encountered
    tensor had nan/inf | returned nan values | nanlossduringtrainingerror | found/detected nan
    nan/nans detected/encountered/found | contains nan/nans | is non finite | is nan
    nan/nans/inf in * loss/gradient/gradients/grads/output/logits/weights/parameters
    nan or/and inf/infs/infinity | inf or nan | infs or nans
    nan/nans values/value/gradient/gradients | non finite | nonfinite | not finite
    nan in summary histogram | got/encountered/generated/produced nan/nans | nan generated
    detected infinity or nan | naninf | loss * nan | are nan | nanerror | nanlosserror
    contain/has nan/nans""",
)
# Trainers print these and go on, so they count only as a log's last words.
NAN_LOGGED = NOT_FINITE._replace(
    anywhere="""loss nan | loss tensor/array/is nan | nan loss | nan or inf found
    grad/gradient norm nan | nan/nans detected/encountered/found | detected/found nan/nans
    non finite gradient/gradients | ppl/perplexity/cost nan""",
    in_errors="",
    standing="hint",
)
DIVERGED = Sign(
    "user_error",
    "stop",
    "The hosts ran different programs",
    "Make every host run the same code and collectives, with batches of the same shape.",
    """unexpected peer shows up in the launch group | sync global devices name mismatch
    different launch id | caused by inconsistent tpu programs
    fingerprint mismatch * module/hlo""",
    """mismatch between collectives | not the same on each process
    detected mismatch between collectives | different programs * hosts/workers/processes""",
)
WRONG_CHECKPOINT = Sign(
    "checkpoint",
    "stop",
    "The checkpoint does not fit the model",
    "Point the run at a checkpoint of this model, or start it under a new name.",
    in_errors="""in loading state dict | size mismatch for | key s in state dict
    not found in checkpoint | not compatible with the stored shape | restore item * not match
    checkpoint * mismatch/incompatible | mismatch * checkpoint | checkpoint * not match
    match * in/from checkpoint | restoring from checkpoint failed | state dict * not match
    tree structure/structures * checkpoint/restore/disk | dict key mismatch * restore/checkpoint
    target dict keys and state dict keys | missing field * in state dict
    while restoring/deserializing * shape/field/path | unknown field * in state dict
    missing/unexpected key/keys * checkpoint
    checkpoint * missing/different/unexpected key/keys/shape/structure | shape * in/from checkpoint
    stored shape | load a weight file containing | layer count mismatch
    objects could not be loaded | could not be found in checkpoint
    loaded state dict * match/different | checkpoint * t match
    error when restoring from checkpoint | requested shape * not compatible
    layer * expected # variables | assign requires shapes of both""",
)
NO_CHECKPOINT = Sign(
    "checkpoint",
    "stop",
    "The checkpoint to load is not there",
    "Check the checkpoint's path, and that every host can see it.",
    in_errors="""no checkpoint/checkpoints found/at/in | checkpoint * not found/exist
    not/t find * checkpoint | tensorslicereader * find any matching | no steps found
    not a valid checkpoint | no valid checkpoint/checkpoints | checkpoint * t exist
    no such file or directory * checkpoint/ckpt | no file named * model/pytorch/flax
    savedmodel file does not exist | failed to find * checkpoint
    no checkpoint/checkpoints * found""",
)
BROKEN_CHECKPOINT = Sign(
    "checkpoint",
    "restart",
    "A checkpoint is incomplete or damaged",
    "Resume from the previous complete checkpoint; move this one aside if it is chosen again.",
    "found incomplete checkpoint",
    """incomplete/corrupt/corrupted/invalid checkpoint | checkpoint * corrupt/corrupted/incomplete
    commit success txt | error opening * zarr/zarr3/ocdbt driver | pytorchstreamreader failed
    unpicklingerror | safetensorerror | not an sstable | unable to open table file | zarray
    data loss * ocdbt/checkpoint/ckpt | datalosserror * checkpoint/ckpt/checksum
    truncated file eof | no structure could be identified | manifest ocdbt | ran out of input
    pickle data was truncated | invalid load key | failed finding central directory
    error while deserializing header | metadataincompletebuffer | file signature not found
    bad object header | too short to be an sstable | calculated on the restored bytes
    unpack b received extra data | unpackb * incomplete | msgpack exceptions
    checkpoint * truncated/partial/partially/unfinished/finalized/damaged
    unexpected eof expected # more bytes | in ocdbt database | read less bytes than requested
    truncated checkpoint | storage has wrong size""",
)
CHECKPOINTING = Sign(
    "checkpoint",
    "restart",
    "Saving or loading a checkpoint failed",
    "Restart from the last complete checkpoint, and check its folder if this happens again.",
    "checkpointing failed | checkpoint save/saving/restore/loading/write failed",
    """save failed | failed/unable to save/restore/load/write * checkpoint | orbax checkpoint tmp
    error saving/restoring/loading * checkpoint | checkpointexception | stepalreadyexistserror
    restore data location
    failed/unable/cannot/could/t * load/restore/save weights/checkpoint/checkpoints
    destination * already exists | checkpoint * already exists | invalidcheckpointerror
    error while/when/in saving/restoring/loading * checkpoint | weights only load failed | restorev2
    savev2 | mergev2checkpoints | tensorstore spec | checkpoint path should be absolute
    restore/restored/restoring * tree/pytree/structure""",
    standing="vague",
)
# A worker that has died makes the others wait like this too.
CHECKPOINT_STALLED = Sign(
    "checkpoint",
    "restart",
    "The workers timed out waiting for a checkpoint",
    "Restart from the last complete checkpoint; if its storage is slow, raise the save's timeout.",
    standing="echo",
)
ALREADY_FINISHED = Sign(
    "checkpoint",
    "stop",
    "It has nothing left to train, since its last checkpoint exists",
    "The model is in that checkpoint. Raise its steps to train on, or launch a new run.",
    "requested training up to step * checkpoint already exists at step",
)
STARTED_OVER = Sign(
    "checkpoint",
    "stop",
    "Training began again from zero although it had saved",
    "Check the run's name and that every host sees its checkpoints, before they are overwritten.",
    standing="hint",
)
BAD_COMMAND = Sign(
    "user_error",
    "stop",
    "The command is wrong",
    "Fix the command or its settings and run again.",
    """error unrecognized arguments | error the following arguments are required
    error argument * invalid/expected | flags parsing error | unknown command line flag
    unknown flag/flags in xla flags | command not found $ | can t open file * errno
    error no such option | ^ unknown setting | has no value write | ^ cannot join * as worker
    python/python3 no module named | error while finding module specification
    syntax error near unexpected token | bash * no such file or directory $
    could not override * hydra | mismatched input * expecting | error invalid value for
    error missing option/argument | could not consume arg | bad interpreter
    bash/sh * permission denied $ | bash/sh * unbound variable $ | ^ sh # * not found $
    flag * must have a value | too many command line arguments
    unknown flag/flags in * flags/args""",
)
# Ordinary words, which count only with the exit status for wrong usage.
BAD_SETTING = BAD_COMMAND._replace(
    anywhere="""cannot be * use | ^ usage | run name cannot start with
    would ignore dataset path | dataset path * is not a file | use a vocab size of""",
)
BAD_PROGRAM = Sign(
    "user_error",
    "stop",
    "",
    _FIX,
    in_errors="""modulenotfounderror | importerror | syntaxerror | indentationerror | taberror
    nameerror | unboundlocalerror | notimplementederror
    incompatible shapes | shape mismatch | shapes cannot be multiplied | cannot reshape
    must match the size of tensor | is invalid for input of size | could not be broadcast
    dimensions must be equal | shapes * incompatible | divisible by
    runtimeerror/xlaruntimeerror/jaxruntimeerror invalid argument
    runtimeerror/xlaruntimeerror/jaxruntimeerror/access unimplemented | unimplementederror
    unexpected keyword argument
    required positional argument/arguments | expected all tensors to be on | contracting dimensions
    file system scheme * not implemented | not an xla tensor
    check failed xtensor | runtime is already initialized | must be called before any jax
    should only be called once | cannot replicate if number of devices | unsupported nprocs
    detected unsupported operations | must be a compile time constant | no registered * opkernel
    operatornotallowedingrapherror | inaccessibletensorerror
    recursionerror | hydra errors configcompositionexception/missingconfigexception
    errno 18/38/95 | os error 18/38/95
    does not require grad | backward through the graph a second | modified by an inplace operation
    expected scalar type | expected * dtype but got/found | must have the same dtype/shape
    sizes of tensors must match | stack expects each tensor | expected input * channels
    not implemented for half/bfloat16/long/int | shapeutil compatible | bootstrapping phase
    can t pickle | cannot pickle | cannot re initialize cuda | marked as ready twice
    marked ready only once | expected to have finished reduction | dimension out of range
    not a valid model identifier | invalid * worker addresses specified
    expected # worker addresses""",
)
# The program's own doing, though another batch or another attempt may get past it.
BAD_INPUT = Sign(
    "user_error",
    "restart",
    "",
    "Check the data and the code that it names; a restart helps only if it was chance.",
    in_errors="""invalid argument | unimplemented | corrupted/truncated record at
    dataloss * record | expected comparison type | device side assert | index * out of range/bounds
    unidentifiedimageerror | image file is truncated | unicodedecodeerror | jsondecodeerror
    arrowinvalid | datasetgenerationerror | uninitialized value
    check failed * size/sizes/shape/shapes/dim/dims/rank/dimensions * vs | too many open files
    not found * file/bucket | specified bucket does not exist | array/buffer has been deleted
    buffer has been donated | requires more parameters | no such object
    response code 404 | 404 client error | check failed at cancast | unsupported xla type""",
    standing="vague",
)
DATA_ENDED = Sign(
    "user_error",
    "restart",
    "The data ran out",
    "Repeat the dataset, or train for fewer steps.",
    in_errors="stopiteration | outofrangeerror | end of sequence | run/ran out of * data",
    standing="vague",
)
EXCEPTION = Sign(
    "user_error",
    "restart",
    "",
    "Restart in case it was chance, and fix the error if it comes back.",
    standing="vague",
)
GAVE_UP = Sign(
    "unknown",
    "restart",
    "The trainer stopped before its last step",
    "Restart it, and look into the reason that it gives if this happens again.",
    standing="vague",
)
