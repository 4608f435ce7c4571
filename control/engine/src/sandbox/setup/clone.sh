# shellcheck shell=sh
# Clones $1 into the current folder, at branch $2 or commit $3, and checks that it has the folder $4.
set -e
command -v git >/dev/null || { echo 'The image has no git. Add it to packages.'; exit 1; }
git clone ${2:+--branch "$2"} -- "$1" .
if [ "$3" ]; then
  git cat-file -e "$3^{commit}" 2>/dev/null || git fetch origin -- "$3"
  git checkout --quiet --detach "$3" --
fi
git submodule update --init --recursive
[ -d "./$4" ] || { echo "The repository has no folder $4."; exit 1; }
