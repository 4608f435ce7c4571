// Bundles the dashboard into the folder that is named: `node build.mjs FOLDER`.
import { build } from "esbuild";
import { argv } from "node:process";
import { fileURLToPath, URL } from "node:url";

await build({
  absWorkingDir: fileURLToPath(new URL(".", import.meta.url)),
  entryPoints: ["app.tsx", "offline.tsx", "app.css", "index.html", "icon.svg"].map(
    (name) => `src/${name}`,
  ),
  outdir: argv[2],
  loader: { ".html": "copy", ".svg": "copy" },
  bundle: true,
  minify: true,
  target: "es2023",
  logLevel: "warning",
});
