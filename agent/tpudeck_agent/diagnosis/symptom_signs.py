"""What is printed when something else has failed, and lines that mean no failure at all."""

from __future__ import annotations

from .signs import Sign

_READ_ON = "Restart, and read the end of the log if it happens again."
_FIND_PEER = "Restart all workers together, and read the log of the one that went quiet first."

WATCHDOG = Sign(
    "hang",
    "restart",
    "It stopped making progress",
    "Restart, and compare the workers' stacks to see which one the others were waiting for.",
    """hang/deadlock detected | detected a hang/deadlock | watchdog timeout/expired/fired
    ^ timeout 0/1 * $ | no progress for/in * seconds/minutes | training is stuck/hung
    hanging detected | detects a hang | watchdog triggered/barked | step has not incremented
    no progress * timeout/aborting/killing | not made * progress in/for
    training/job/step/worker/process stalled/hung
    training/job/step/worker/process is/appears/seems stuck/hung/hanging/stalled
    blocked for more than # seconds | soft lockup | stall detected | stalled ranks
    waiting for remainder of ranks | timed out waiting for # graphs
    no heartbeat/output/steps for/in # | been stuck for
    execution * did not complete/finish within""",
    """hang | hung | deadlock | deadlocked | stuck | stalled | dataloader timed out | step timed out
    timed out * next batch | hangerror/watchdogerror | watchdog * timed out""",
    standing="vague",
)
STUCK_COLLECTIVE = WATCHDOG._replace(
    title="A collective never completed",
    anywhere="""collective operation timeout | has been waiting for * may be stuck
    termination timeout for * exceeded | watchdog got stuck | timeout at nccl work
    failure detected by watchdog | waiting * rendezvous * may be stuck
    expected # threads to join the rendezvous | timed out waiting * for send/recv operation""",
    in_errors="",
    standing="echo",
)
STACK_DUMP = WATCHDOG._replace(
    title="Its stacks were dumped, as is done when it hangs",
    anywhere="^ thread # idle/active * mainthread | ^ thread * most recent call first $",
    in_errors="",
    standing="hint",
)
OLD_ATTEMPT = Sign(
    "peer_lost",
    "restart",
    "A process of an earlier attempt is still there",
    "Stop the trainer on every worker, then start them all together.",
    "with a different incarnation | failed to add port to server | no address added out of total",
    """address already in use | eaddrinuse | failed to bind | already registered * task
    task * already registered/connected""",
    standing="vague",
)
NEVER_JOINED = Sign(
    "peer_lost",
    "restart",
    "A worker never joined",
    "Check that the command starts on every host and that the coordinator's port is open.",
    """run your code on all tpu hosts | coordinationservice registertask | pjrt client connect
    waiting to connect to client mesh master | tpu backend initialization is taking
    still waiting for response from worker""",
    """wait for all tasks to register | failed to connect to * mesh master | clients joined
    timed out * initializing process group | client socket has timed out | getkeyvalue timed out
    rendezvoustimeouterror | timed out * topology | failed to establish slicebuilder
    failed to connect to remote server | waitforconnected | failed to retrieve mesh configuration
    store based barrier | tpu initialization failed * connect/deadline/timed/unavailable/grpc
    timed out * waiting for clients/workers/hosts/peers/tasks | not all * joined/connected
    failed to connect to * coordinator/master/8471/8476""",
    standing="echo",
)
PEER_GONE = Sign(
    "peer_lost",
    "restart",
    "It lost contact with another worker",
    _FIND_PEER,
    """jax distributed service detected fatal errors | heartbeat timeout | pollforerror
    stopped sending heartbeats | barrier timed out | shutdown barrier * failed | socket closed
    connection closed by peer | another task died | polled an error from coordination
    failed to connect to all addresses | due to a preemption in a connected worker
    different device incarnation | task * has been set to error | leader * preempted died
    slice failure sw inject | worker * was marked dead
    lost connection to/with * worker/coordinator/peer/host | ranks # failed to pass monitoredbarrier
    node it was running on is dead | actor died unexpectedly | its node has died
    connection closed by remote peer""",
    """gloo * failed/error/timeout/timed | coordination service/agent | coordinationserviceerror
    barrier failed | ncclremoteerror | remote process exited | nccl communicator was aborted
    distnetworkerror | diststoreerror | tcpstore | worker was restarted | lame workers
    failed to meet rendezvous | session * is not found | slice failure | detected failure
    timed out waiting for * barrier/processes | rendezvousconnectionerror | transport closed
    actor died unexpectedly | nodediederror | workercrashederror | coordinationservice
    worker job * restarted | unable to find a context id | missed too many heartbeats
    heartbeat * failed/missed/timed/lost | peer * closed/died/disconnected/unreachable/down
    remote worker/task/peer * failed/died/crashed/unavailable
    another/other task/worker/process/rank * failed/died/crashed
    worker/task/host/node * is unreachable/disconnected/dead | ncclsystemerror * connection/socket
    actordiederror | rayactorerror | actorunavailableerror | ownerdiederror | recvbufresponse
    collective ops is aborted | keepalive watchdog | goaway | stream removed
    sync global devices * timed/timeout/deadline | barrier * timeout/timed | rendezvousclosederror
    session master detected | cancelled by teardown | failed to recv got 0 bytes
    client mesh is unhealthy | cluster check alive failed | check health failed | raylet died
    localrayletdiederror""",
    standing="echo",
)
CONNECTION_LOST = PEER_GONE._replace(
    title="A connection broke",
    anywhere="",
    in_errors="""connection reset/refused/aborted/closed | broken pipe | unavailableerror
    runtimeerror/xlaruntimeerror/jaxruntimeerror/status/access unavailable | deadline exceeded
    deadlineexceedederror | no route to host | brokenpipeerror | connectionreseterror
    connectionrefusederror | unavailable * socket/connection/connect/grpc/os
    statuscode unavailable | grpc status 14 | software caused connection abort""",
)
KILLED = Sign(
    "unknown",
    "restart",
    "It was killed by SIGKILL",
    "Restart, and look in the kernel's log for the OOM killer if it happens again.",
    """^ killed $ | sh/bash line * killed | signal sigkill | signals sigkill | signal 9 sigkill
    exitcode 9 pid | exit code/status 137 | ^ sigkill $ | ^ # killed
    # killed python/python3/torchrun/accelerate/nohup/bash/sudo/uv | zsh killed | ^ killed 9 $
    return code 9 $ | exited with code/status 137 | exited with exit code 137 | killed by signal 9
    exited on signal 9 | terminated by/with signal 9 | exitcode/returncode 137
    exit codes of the workers are sigkill | srun error * killed $ | failed exitcode 9
    exit/exited with status code 137/247 | exit/exited with code/status 247""",
    "with exit code 9",
    standing="killed",
)
CRASHED = Sign(
    "unknown",
    "restart",
    "It crashed in native code",
    "Restart, and look in /tmp/tpu_logs if it happens again.",
    """fatal python error | segmentation fault | core dumped | terminate called
    check failure stack trace | sigsegv/sigabrt/sigbus/sigill/sigfpe * received by pid
    illegal instruction | double free or corruption | free invalid pointer | ^ aborted $
    ^ unhandled exception $ | raising signal 6/11 | ^ bus error""",
    standing="vague",
)
# Launchers also end the surviving processes of a host with SIGTERM once one has failed.
SIGNALLED = Sign(
    "preempted",
    "recreate",
    "It was ended by SIGTERM, as in a preemption",
    "Recreate the slice if it is gone, and resume from the last checkpoint.",
    """sigterm received by pid | ^ terminated $ | got/received signal 15 | signal sigterm
    received signals sigterm | received 15 death signal | exited with code/status 143
    exit code/status 143 | raising signal 15 | exitcode 15 pid | failed exitcode 15""",
    standing="exited",
)
CHILD_DIED = Sign(
    "unknown",
    "restart",
    "",
    _READ_ON,
    "sigquit from a child",
    """brokenprocesspool | childfailederror | processexitedexception | calledprocesserror
    terminated with exit code/signal | dataloader worker * exited/killed
    process * terminated with signal | keyboardinterrupt | systemexit | exceptiongroup
    terminated/exited unexpectedly | terminated abruptly | terminatedworkererror
    see root cause above | enginedeaderror""",
    standing="exited",
)
RUNTIME_ERROR = Sign(
    "unknown",
    "restart",
    "",
    _READ_ON,
    in_errors="""xlaruntimeerror | jaxruntimeerror | bad statusor access | internalerror
    unknownerror | abortederror | cancellederror | resource exhausted | resourceexhaustederror
    cuda/nccl error | distbackenderror | runtimeerror tensorflow compiler | check failed
    non ok status | ret check failure | compilation failure | unable to initialize backend
    backend * failed to initialize | tpu initialization failed | failed to initialize tpu
    session is closed | ^ timeouterror $ | ^ eoferror $ | cudnn/cublas status
    internal assert failed | please file a bug""",
    standing="vague",
)
UNEXPLAINED = Sign("unknown", "restart", "", _READ_ON, standing="vague")

HARMLESS = Sign(
    "none",
    "none",
    "",
    "",
    """config param | cannot schedule new futures after | event loop is closed
    attempts to get a google authentication bearer token | unable to register * factory
    could not load dynamic library | failed call to cuinit | computation placer already
    could not open the/any log file | remote crash gathering | resource tracker
    preemption sync protocol cancelled | polling for error from coordination service
    unable to initialize backend cuda/rocm/gpu/plugin * not find/attribute
    some potential root causes
    this is not a failure | compute engine metadata server unavailable on attempt""",
)
# Harmless as a log line, but not as an exception or a fatal error.
ROUTINE = HARMLESS._replace(
    anywhere="""for unknown op | could not set metric server port | could not find tensorrt
    already in used by another process not attempting
    no checkpoint/checkpoints * scratch/starting/initializing/fresh
    starting/training/initializing from scratch | ignoring an error encountered when deleting
    pip s dependency resolver | transparent hugepages | could not create logging file
    successful numa node read | unable to load cupti | cupti error | out of range end of sequence
    failed to get * numa | oauth2 credentials cc | call to cuinit | error in predictcost
    meta optimizer cc | thread is unstuck | metadata server * on attempt | gpu will not be used
    check for so reuseport | dot search space | numa node * assuming | failed to initialize nvml
    tf trt warning | failed to detect the name of this notebook | slow operation alarm""",
)
# For a server, this is what the first step is for a trainer.
SERVING = HARMLESS._replace(anywhere="application startup complete | server is fired up")
FINISHED = Sign(
    "none",
    "none",
    "Training had finished",
    "",
    """training complete/completed/finished/done $ | finished/done training $
    training complete/completed/finished successfully/in | finished step * digest
    training completed do not forget | train runtime * train loss | fit stopped max * reached
    training stopped target * reached/achieved | training stopped * early/patience/converged
    training stopped reached max/maximum | training stopped max/maximum * reached""",
)
