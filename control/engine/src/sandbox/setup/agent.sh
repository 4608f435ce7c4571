# shellcheck shell=sh
# Installs an agent, in two runs: `runtime`, and then `agent`, which uses a registry that the image
# may have had no way to name before.
set -ef
stage=$1 program=$2 source=$3 package=$4 settings_file=$5 settings=$6
has() { command -v "$1" >/dev/null; }
refuse() { echo "$1"; exit 1; }
apt_install() {
  DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends "$@"
  apt-get clean
}

# An environment of its own keeps a Python agent's packages apart from the project's.
venv=/opt/caged/python

node_runtime() {
  has npm && return
  has apt-get || refuse "$program needs npm, and this image has neither that nor apt. Use the template node."
  apt-get update -q
  apt_install nodejs npm
}

python_runtime() {
  for python in python3.12 python3.11 python3.10; do
    "$python" -m venv "$venv" >/dev/null 2>&1 && return
  done
  has apt-get && apt-get update -q
  for python in python3.12 python3.11 python3.10; do
    apt-cache show "$python-venv" >/dev/null 2>&1 || continue
    apt_install "$python-venv"
    "$python" -m venv --clear "$venv"
    return
  done
  refuse "$program needs Python 3.10 to 3.12, which this image neither has nor offers. Use the template python."
}

if [ "$settings_file" ] && [ ! -e "$settings_file" ]; then
  mkdir -p "${settings_file%/*}"
  printf %s "$settings" > "$settings_file"
fi
if has "$program"; then
  echo "The image has $program already."
  exit
fi
case $stage:$source in
  runtime:npm) node_runtime ;;
  runtime:pip) python_runtime ;;
  agent:npm) npm install --global --include=optional --no-fund --no-audit --loglevel=error --cache /tmp/npm "$package" ;;
  agent:pip)
    "$venv/bin/pip" install --no-cache-dir "$package"
    ln -s "$venv/bin/$program" /usr/local/bin/
    ;;
esac
