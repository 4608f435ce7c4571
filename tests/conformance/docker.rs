//! Docker inside a microVM.

use caged::Isolation;

use crate::fixture::Fixture;

/// An image of nothing but BusyBox, since no registry is in reach.
const IMPORT: &str =
    "mkdir -p image/bin image/www && cp /bin/busybox image/bin && echo served > image/www/page
    tar -C image -c . | docker import - busybox";

pub async fn debians_engine_runs_an_imported_image(isolation: Isolation) {
    // `cargo xtask test` builds this image.
    let sandbox = Fixture::with(isolation, |new| new.template("test-tools").memory_mib(768)).await;
    // Left to itself, dockerd gives containerd less time to start than an emulated host needs.
    for (daemon, sign) in [("containerd", "successfully booted"), ("dockerd", "API listen")] {
        let start = format!(
            "{daemon} > /var/log/{daemon} 2>&1 &
            until grep -q '{sign}' /var/log/{daemon}; do
                kill -0 $! || {{ cat /var/log/{daemon}; exit 1; }}
                sleep 1
            done"
        );
        sandbox.sh(&start).await;
    }
    sandbox.sh(IMPORT).await;

    // One container's overlay, memory limit, shared folder, bridge and published port.
    let script = "docker run --detach --memory 64m -v /workspace:/shared -p 8000:80 busybox \
        busybox sh -c 'busybox cat /sys/fs/cgroup/memory.max > /shared/limit
            busybox head -n 1 /proc/mounts > /shared/root; exec busybox httpd -f -h /www' > /dev/null
        until busybox wget -qO- http://127.0.0.1:8000/page 2>/dev/null; do sleep 1; done
        cat limit; cut -d' ' -f3 root";
    assert_eq!(sandbox.sh(script).await, "served\n67108864\noverlay\n");

    let record = sandbox.record().await;
    assert!(record.iter().any(|event| event.data["argv"][1] == "httpd"));
    assert!(record.iter().any(|event| event.data["path"] == "/workspace/limit"));
}
