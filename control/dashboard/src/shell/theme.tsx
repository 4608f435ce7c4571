import type { VNode } from "preact";

const THEME = "caged.theme";

export function applyTheme(): void {
  document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "system";
}

export function ThemeChoice(): VNode {
  const current = localStorage.getItem(THEME) ?? "system";
  return (
    <select
      aria-label="Theme"
      onChange={(event) => {
        localStorage.setItem(THEME, event.currentTarget.value);
        applyTheme();
      }}
    >
      {["System", "Light", "Dark"].map((name) => (
        <option value={name.toLowerCase()} selected={name.toLowerCase() === current}>
          {name}
        </option>
      ))}
    </select>
  );
}
