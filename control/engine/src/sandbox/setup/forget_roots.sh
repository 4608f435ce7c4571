# shellcheck shell=sh
# Takes the host's roots out of the trust store `$1`: each boot adds those of its own day and
# installation. It fails if they may be elsewhere too, as they are in Java's key stores.
set -e
store=$1
[ -z "$(find /etc/pki /etc/ssl /opt/java /usr/lib/jvm -name cacerts 2>/dev/null)" ]
set -- /usr/local/share/ca-certificates/caged-*.crt
[ -e "$1" ] || exit 0
cat "$@" | awk '{ pem = pem $0 "\n" }
  /^-----END/ { if (NR == FNR) added[pem]; else if (!(pem in added)) printf "%s", pem; pem = "" }' \
  - "$store" > /tmp/roots
cat /tmp/roots > "$store"
rm -f "$@" /etc/ssl/certs/caged-*.pem
