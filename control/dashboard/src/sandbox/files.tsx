/** A sandbox's files. Nothing here polls, since each look keeps it awake. */

import type { VNode } from "preact";
import { useState } from "preact/hooks";

import type { FileEntry, Sandbox } from "../../schema";
import { answer, api } from "../api/client";
import { refresh } from "../api/connection";
import { useQuery } from "../api/query";
import { bytes, count, printable, printableLines } from "../ui/format";
import { Card } from "../ui/layout";
import { Empty, Loaded } from "../ui/states";

const MAX_LISTED = 2000;

export function Files({ sandbox: { id, workdir } }: { sandbox: Sandbox }): VNode {
  const [folder, setFolder] = useState(workdir);
  const [file, setFile] = useState<string>();
  const listing = useQuery(
    folder,
    () =>
      answer(
        api.GET("/v1/sandboxes/{id}/files", { params: { path: { id }, query: { path: folder } } }),
      ),
    0,
  );
  const open = (entry: FileEntry) => (entry.type === "directory" ? setFolder : setFile)(entry.path);
  const names = folder.split("/").filter(Boolean);
  return (
    <div class="browser">
      <section class="card" aria-label="Folder">
        <header>
          <nav class="crumbs mono" aria-label="Path">
            {["", ...names].map((name, depth) => (
              <button
                class="quiet"
                onClick={() => setFolder(`/${names.slice(0, depth).join("/")}`)}
              >
                {printable(name)}/
              </button>
            ))}
          </nav>
          <button class="quiet" onClick={refresh}>
            Refresh
          </button>
        </header>
        <div class="body">
          <Loaded query={listing}>
            {(entries) => <Listing entries={entries} chosen={file} open={open} />}
          </Loaded>
        </div>
      </section>
      {file ? (
        <Contents id={id} path={file} />
      ) : (
        <Card>
          <Empty title="No file is open">Choose one to read it.</Empty>
        </Card>
      )}
    </div>
  );
}

function Listing(props: {
  entries: FileEntry[];
  chosen?: string;
  open: (entry: FileEntry) => void;
}): VNode {
  const { entries, chosen, open } = props;
  if (!entries.length) return <Empty title="This folder is empty" />;
  const foldersFirst = entries.toSorted((a, b) => a.type.localeCompare(b.type));
  return (
    <div class="listing">
      {foldersFirst.slice(0, MAX_LISTED).map((entry) => (
        <button
          key={entry.path}
          class="quiet"
          aria-current={entry.path === chosen}
          onClick={() => open(entry)}
        >
          <span class="mono clipped">
            {printable(entry.name)}
            {entry.type === "directory" && "/"}
          </span>
          <small>{entry.type === "file" && bytes(entry.size)}</small>
        </button>
      ))}
      {entries.length > MAX_LISTED && (
        <small class="aside">And {count(entries.length - MAX_LISTED)} more.</small>
      )}
    </div>
  );
}

function Contents({ id, path }: { id: string; path: string }): VNode {
  const options = { params: { path: { id }, query: { path } }, parseAs: "stream" } as const;
  const contents = useQuery(
    path,
    async () => (await api.GET("/v1/sandboxes/{id}/files/content", options)).response.text(),
    0,
  );
  return (
    <Card title={printable(path)}>
      <Loaded query={contents}>
        {(text) => {
          if (!text) return <Empty title="This file is empty" />;
          if (text.includes("\0")) return <Empty title="This file is not text" />;
          return <pre>{printableLines(text.replaceAll("\r\n", "\n"))}</pre>;
        }}
      </Loaded>
    </Card>
  );
}
