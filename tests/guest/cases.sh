# Runs in the guest, as root. Each case prints "@@ CODE NAME" and its output; guest.rs judges them.
groups=/sys/fs/cgroup
user="nsenter -F -S 1234 -G 1234 --"

record() {
    name=$1
    shift
    "$@" >/tmp/output 2>&1
    echo "@@ $? $name"
    cat /tmp/output
}

# within CGROUP COMMAND…
within() {
    group=$groups/$1
    shift
    sh -c 'echo $$ >"$0/cgroup.procs" && exec "$@"' "$group" "$@"
}

# The ways to run toolcell: in no delegated cgroup, in one, and beside one that is named.
plain() { $user toolcell "$@"; }
own() { within user/own $user toolcell "$@"; }
named() { within user/shell $user env TOOLCELL_CGROUP=$groups/user/cells toolcell "$@"; }
root() { TOOLCELL_HOME=/root-home TOOLCELL_CGROUP=$groups/roots toolcell "$@"; }

manifest() {
    printf '%s\n' 'base = "host"' '[tools]' 'load = "path:/bin/load"' 'probe = "path:/bin/probe"' \
        '[limits]' "$@" >toolcell.toml
}

cgroups() {
    find $groups -type d | sort
    find $groups -name cgroup.subtree_control -o -name '*.max' | sort | xargs grep -H ''
}

echo '+memory +cpu +pids' >$groups/cgroup.subtree_control
mkdir $groups/user $groups/roots $groups/bystander
echo '+memory +cpu +pids' >$groups/user/cgroup.subtree_control
mkdir $groups/user/own $groups/user/shell $groups/user/cells
chown -R 1234:1234 $groups/user
# A cgroup that is named for cells keeps handing its controllers down.
for group in user/cells roots; do echo '+memory +cpu +pids' >$groups/$group/cgroup.subtree_control; done
record cgroups-before cgroups

mkdir -p /work /home /root-home
cp /bin/payload /work
echo secret >/home/secret
cd /work
manifest
chown -R 1234:1234 /work /home
export HOME=/home TOOLCELL_HOME=/home/toolcell
run="run --trust --"
record build plain build

for way in own named root; do
    manifest 'strict = true' 'memory = "32MiB"' 'processes = 8'
    record $way-memory-within $way $run load hold 4 2
    record $way-memory-beyond $way $run load hold 4 12
    record $way-processes-within $way $run load hold 7 0
    record $way-processes-beyond $way $run load hold 8 0
done

record undelegated plain $run load hold 0 0
record undelegated-root env TOOLCELL_HOME=/root-home toolcell $run load hold 0 0
record out-of-reach $user env TOOLCELL_CGROUP=$groups/user/cells toolcell $run load hold 0 0
record occupied within user/own $user sh -c "toolcell $run load hold 0 0; exit"
manifest 'memory = "32MiB"'
record approximate plain $run load keep 4 12

manifest 'strict = true' 'processes = 1'
record one-process own $run load hold 0 0
record two-processes own $run load hold 1 0

# Prints a spinning cell's quota once the kernel has throttled it, and sends its launcher signal $1.
throttled() {
    named $run load spin &
    until grep -qs '^nr_throttled [1-9]' $groups/user/cells/toolcell-*/cpu.stat; do
        kill -0 $! || return
        sleep 0.1
    done
    cat $groups/user/cells/toolcell-*/cpu.max
    kill "-$1" "$(cat $groups/user/shell/cgroup.procs)"
    wait
    until grep -q 'populated 0' $groups/user/cells/cgroup.events; do sleep 0.1; done
}
manifest 'strict = true' 'cpus = 0.5'
record killed throttled KILL
record killed-leaves find $groups/user/cells -type d
manifest 'strict = true' 'cpus = 0.25'
record next-sweeps named $run load hold 0 0
record swept find $groups/user/cells -mindepth 1 -type d
record cpus throttled TERM

# talk TOOL…: an MCP client that has each tool in turn run `load`, and waits for the answers.
talk() {
    echo '{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"sh","version":"1"}}}'
    echo '{"jsonrpc":"2.0","method":"notifications/initialized"}'
    id=0
    for tool; do
        id=$((id + 1))
        printf '{"jsonrpc":"2.0","id":%s,"method":"tools/call","params":{"name":"%s","arguments":{"argv":["load","hold","0","0"]}}}\n' $id "$tool"
        for _ in $(seq 300); do grep -q "\"id\":$id," /tmp/output && break || sleep 0.1; done
    done
}
serve() { talk run_free run_bound run_free run_bound | own mcp --trust -m free.toml -m bound.toml "$@"; }
manifest
$user cp toolcell.toml free.toml
manifest 'strict = true' 'memory = "32MiB"'
$user cp toolcell.toml bound.toml
record served serve
record served-fresh serve --fresh
manifest 'strict = true' 'memory = "32MiB"' '[[rules]]' 'match = ["load", "hold", "**"]' 'action = "allow"'
record sibling-within own $run load hold 4 2
record sibling-beyond own $run load hold 4 12
record sibling-denied own $run load spin

manifest
record doctor plain doctor --json
record doctor-delegated own doctor --json
record cgroups-after cgroups

manifest
$user load listen host.sock
$user load listen @host
prevents() {
    record "outside $1" $user probe $1
    record "inside $1" plain $run probe $1
}
prevents 'find /bin/sh'
prevents 'open_to_read /home/secret'
record held plain $run probe append toolcell.toml
record held-discarded plain review --discard
prevents 'run ./payload'
prevents 'map_as_code payload'
prevents 'run_copy_in /tmp payload'
prevents 'run_from_memory payload'
prevents "see_process $$"
prevents 'dial_socket @host'
prevents gain_privilege
prevents hold_capability
prevents make_user_namespace
prevents use_keyring
notes=/sys/devices/system/cpu/cpu0/crash_notes
as_root="env TOOLCELL_HOME=/root-home toolcell $run"
record root-notes probe open_to_read $notes
record root-cell-notes $as_root probe open_to_read $notes
record root-cell-processors $as_root probe open_to_read /sys/devices/system/cpu/online
record workspace plain $run probe open_to_write note
record own-socket plain $run probe dial_own_socket /tmp/own.sock
record landlock-9 probe use_landlock_version 9
record host-socket plain $run probe dial_socket host.sock
record end uname -r
