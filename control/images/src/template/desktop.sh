#!/bin/sh
# Finishes the desktop template, whose root is $1.
set -eu
cd "$1"
umask 022

cat >usr/local/bin/start-desktop <<'END'
#!/bin/sh
# A disk or a snapshot may hold the locks of an earlier boot.
rm -f /tmp/.X0-lock /tmp/.X11-unix/X0 "$HOME"/.config/chromium/Singleton*
Xvfb :0 -screen 0 1280x800x24 -nolisten tcp -noreset &
until xdotool getdisplaygeometry >/dev/null 2>&1; do
  kill -0 $! || exit 1
  sleep 0.1
done
exec openbox
END
chmod +x usr/local/bin/start-desktop

# Chromium refuses to run as root with its own sandbox, and it is in ours.
cat >etc/chromium.d/caged <<'END'
CHROMIUM_FLAGS="$CHROMIUM_FLAGS --no-sandbox --test-type --disable-gpu --start-maximized"
CHROMIUM_FLAGS="$CHROMIUM_FLAGS --no-first-run --no-default-browser-check --disable-sync"
CHROMIUM_FLAGS="$CHROMIUM_FLAGS --disable-background-networking --disable-component-update"
END
