//! The tables that say which blocks a layer holds, and where.

/// The unit of copy-on-write, and of allocation in a layer's file.
pub(super) const BLOCK: u64 = 4096;
/// Blocks get their place in the file in clusters, so that neighbours stay neighbours.
pub(super) const BLOCKS_PER_CLUSTER: u32 = 16;
const CLUSTERS_PER_TABLE: usize = 512;
pub(super) const BLOCKS_PER_TABLE: u64 = BLOCKS_PER_CLUSTER as u64 * CLUSTERS_PER_TABLE as u64;

/// What a layer knows of one cluster. Its eight aligned bytes on disk cannot be torn by a crash.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Cluster {
    /// The first of its pages in the file, or 0 if it has none yet.
    pub(super) page: u32,
    /// A bit for each block whose data is in those pages.
    pub(super) stored: u16,
    /// A bit for each block that reads as zeroes, whatever lies below.
    pub(super) zeroed: u16,
}

/// The clusters of 32 MiB of disk. On disk it fills one page.
#[derive(Debug)]
pub(super) struct Table {
    pub(super) page: u32,
    pub(super) clusters: Box<[Cluster; CLUSTERS_PER_TABLE]>,
}

/// Where a block of the disk is described.
pub(super) struct Index {
    pub(super) table: usize,
    pub(super) cluster: usize,
    /// Its place in the cluster.
    pub(super) block: u32,
}

impl Index {
    pub(super) fn of(block: u64) -> Self {
        const PER_CLUSTER: u64 = BLOCKS_PER_CLUSTER as u64;
        Self {
            table: usize::try_from(block / BLOCKS_PER_TABLE).unwrap_or(usize::MAX),
            cluster: usize::try_from(block % BLOCKS_PER_TABLE / PER_CLUSTER).unwrap_or(usize::MAX),
            block: u32::try_from(block % PER_CLUSTER).unwrap_or(u32::MAX),
        }
    }

    pub(super) fn bit(&self) -> u16 {
        1_u16.unbounded_shl(self.block)
    }
}

impl Cluster {
    /// Where in the file the cluster's `block`th block goes.
    pub(super) fn offset(self, block: u32) -> u64 {
        page_offset(self.page).saturating_add(page_offset(block))
    }

    /// How long the file must be to hold the stored blocks.
    pub(super) fn stored_end(self) -> u64 {
        self.stored.checked_ilog2().map_or(0, |last| self.offset(last).saturating_add(BLOCK))
    }
}

impl Table {
    pub(super) fn empty(page: u32) -> Self {
        Self { page, clusters: Box::new([Cluster::default(); CLUSTERS_PER_TABLE]) }
    }

    pub(super) fn decode(page: u32, bytes: &[u8]) -> Self {
        let mut table = Self::empty(page);
        for (cluster, entry) in table.clusters.iter_mut().zip(bytes.as_chunks().0) {
            let [p0, p1, p2, p3, s0, s1, z0, z1] = *entry;
            *cluster = Cluster {
                page: u32::from_le_bytes([p0, p1, p2, p3]),
                stored: u16::from_le_bytes([s0, s1]),
                zeroed: u16::from_le_bytes([z0, z1]),
            };
        }
        table
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let entry = |cluster: &Cluster| {
            let (stored, zeroed) = (u64::from(cluster.stored), u64::from(cluster.zeroed));
            (u64::from(cluster.page) | stored << 32 | zeroed << 48).to_le_bytes()
        };
        self.clusters.iter().flat_map(entry).collect()
    }
}

pub(super) fn page_offset(page: u32) -> u64 {
    u64::from(page).saturating_mul(BLOCK)
}
