# Starts the SSH host `server`. Only for a cell: its HOME is empty, all ports of its loopback are
# free, and its processes end with it.
[[ $HOME == /home/cell ]]

mkdir -m 700 ~/.ssh
ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/id_ed25519
echo "$(<~/.ssh/id_ed25519.pub)" >~/.ssh/authorized_keys
printf '%s\n' 'Host server' 'HostName 127.0.0.1' 'Port 2222' 'StrictHostKeyChecking accept-new' \
    >~/.ssh/config
dropbearkey -t ed25519 -f host-key >&2
dropbear -E -s -r "$PWD/host-key" -P "$PWD/pid" -p 127.0.0.1:2222
