#!/bin/sh
# Writes a project that depends on 40 packed packages of 25 files each, about 4 KiB to a file.
set -eu
mkdir -p packed package/lib
dependencies=
for package in $(seq 40); do
  awk -v package="$package" 'BEGIN {
    printf "{\"name\": \"p%d\", \"version\": \"1.0.0\"}\n", package > "package/package.json"
    for (file = 1; file < 25; file++)
      for (line = 0; line < 80; line++)
        printf "exports.f%d = (x) => x * %d + %d; // of file %d\n", line, package, line, file \
          > ("package/lib/m" file ".js")
  }'
  tar -czf "packed/p$package.tgz" package
  dependencies="$dependencies${dependencies:+, }\"p$package\": \"file:packed/p$package.tgz\""
done
echo "{\"name\": \"project\", \"version\": \"1.0.0\", \"dependencies\": {$dependencies}}" >package.json
