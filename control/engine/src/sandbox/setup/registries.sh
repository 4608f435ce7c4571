# shellcheck shell=sh disable=SC2016
exec 2>/dev/null
apt-get indextargets --no-release-info --format '$(SITE)'
grep '^[^#]' /etc/apk/repositories
npm config get registry
yarn config get registry
go env GOPROXY
go env GOSUMDB | sed -n 's|^[^ +]*\.[^ +]*|https://&/|p'
for python in python3 /opt/caged/python/bin/python; do "$python" -c '
from pip._internal.commands import create_command
from pip._internal.models.index import PyPI
options = create_command("install").parse_args([])[0]
print(options.index_url, *options.extra_index_urls)
if options.index_url == PyPI.simple_url:
    print("https://" + PyPI.file_storage_domain)'
done
exit 0
