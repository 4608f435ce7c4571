import type { ComponentChildren, VNode } from "preact";

import { printable } from "./format";

export interface Column<T> {
  /** Empty for a column of buttons. */
  title: string;
  /** A string is made printable. */
  cell: (row: T) => ComponentChildren;
  numeric?: boolean;
}

interface TableProps<T> {
  rows: T[];
  keyOf: (row: T) => string | number;
  columns: Column<T>[];
  empty: ComponentChildren;
}

/** On a phone each row becomes a block, with the titles beside the cells. */
export function Table<T>({ rows, keyOf, columns, empty }: TableProps<T>): VNode {
  if (!rows.length) return <>{empty}</>;
  const classOf = (it: Column<T>) => (it.numeric ? "numeric" : it.title ? undefined : "buttons");
  const shown = (cell: ComponentChildren) => (typeof cell === "string" ? printable(cell) : cell);
  return (
    <table class="table">
      <thead>
        <tr>
          {columns.map((column) => (
            <th class={classOf(column)} scope="col" aria-label={column.title || "Actions"}>
              {column.title}
            </th>
          ))}
        </tr>
      </thead>
      <tbody>
        {rows.map((row) => (
          <tr key={keyOf(row)}>
            {columns.map((column) => (
              <td class={classOf(column)} data-title={column.title}>
                {shown(column.cell(row))}
              </td>
            ))}
          </tr>
        ))}
      </tbody>
    </table>
  );
}
