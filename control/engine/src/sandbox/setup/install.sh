# shellcheck shell=sh disable=SC2086
# Installs the packages that are its arguments. None has white space, or starts with a dash.
set -ef
has() { command -v "$1" >/dev/null; }
updated=''
update() { [ "$updated" ] || { apt-get update -q && updated=1; }; }

apt='' apk='' npm='' pip=''
for package; do
  case $package in
    apt:*) apt="$apt ${package#*:}" ;;
    apk:*) apk="$apk ${package#*:}" ;;
    npm:*) npm="$npm ${package#*:}" ;;
    pip:*) pip="$pip ${package#*:}" ;;
    @*) npm="$npm $package" ;;
    *)
      if has apt-get && update && apt-cache pkgnames -- "$package" | grep -qxF -- "$package"; then
        apt="$apt $package"
      elif has apk && [ "$(apk search --no-cache --exact -- "$package")" ]; then
        apk="$apk $package"
      elif has npm; then
        npm="$npm $package"
      elif has pip; then
        pip="$pip $package"
      else
        echo "No package is called $package. To name its source, put apt:, apk:, npm: or pip: first."
        exit 1
      fi
      ;;
  esac
done

if [ "$apt" ]; then
  update
  DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends $apt
  apt-get clean
fi
[ -z "$apk" ] || apk add --no-cache $apk
[ -z "$npm" ] || npm install --global --cache /tmp/npm $npm
[ -z "$pip" ] || PIP_BREAK_SYSTEM_PACKAGES=1 python3 -m pip install --no-cache-dir $pip
