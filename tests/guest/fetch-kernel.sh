# Unpacks the distribution's kernel for virtual machines as the file $1. Nothing is installed.
set -euo pipefail

# Debian's name, then Ubuntu's.
package=$(apt-cache depends linux-image-cloud-amd64 linux-image-virtual |
    awk '$1 == "Depends:" && $2 ~ /^linux-image-[0-9]/ && !found++ { print $2 }')
apt-get -qq download "${package:?apt knows no kernel; run apt-get update}"
mkdir -p "$(dirname "$1")"
dpkg-deb --fsys-tarfile "$package"_*.deb | tar -xO --wildcards './boot/vmlinuz-*' >"$1.$$"
mv "$1.$$" "$1"
