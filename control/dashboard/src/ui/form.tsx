/** Forms, which keep what was typed when the server refuses it. */

import type { ComponentChildren, VNode } from "preact";
import { useEffect, useId, useRef, useState } from "preact/hooks";

import { refresh } from "../api/connection";
import { printable } from "./format";
import { Notice } from "./states";

/** What was filled in. An empty field is undefined, and so left out of a request. */
export class Filled {
  constructor(private readonly data: FormData) {}

  /** With its spaces and line ends. */
  exact(name: string): string {
    const value = this.data.get(name);
    return typeof value === "string" ? value : "";
  }

  text(name: string): string | undefined {
    return this.exact(name).trim() || undefined;
  }

  number(name: string): number | undefined {
    return this.text(name) === undefined ? undefined : Number(this.text(name));
  }

  /** Words with commas or spaces between them. */
  list(name: string): string[] | undefined {
    return this.text(name)?.match(/[^\s,]+/g) ?? undefined;
  }

  isOn(name: string): boolean {
    return this.data.has(name);
  }
}

/** The work that a form starts. `signal` aborts when the form is closed. */
export type Submit = (
  filled: Filled,
  task: { report: (progress: string) => void; signal: AbortSignal },
) => Promise<unknown>;

export interface FormProps {
  /** The button's label. */
  submit: string;
  onSubmit: Submit;
  danger?: boolean;
  onCancel?: () => void;
  children?: ComponentChildren;
}

export function Form({ submit, onSubmit, danger, onCancel, children }: FormProps): VNode {
  const [progress, setProgress] = useState<string>();
  const [error, setError] = useState<Error>();
  const closed = useRef(new AbortController()).current;
  useEffect(() => () => closed.abort(), [closed]);

  const run = async (form: HTMLFormElement) => {
    setProgress("");
    setError(undefined);
    try {
      await onSubmit(new Filled(new FormData(form)), {
        report: setProgress,
        signal: closed.signal,
      });
      refresh();
    } catch (error) {
      setError(error as Error);
    }
    setProgress(undefined);
  };
  const isBusy = progress !== undefined;
  return (
    <form
      class="form"
      onSubmit={(event) => {
        event.preventDefault();
        if (!isBusy) void run(event.currentTarget);
      }}
    >
      {children}
      {error && <Notice tone="bad" text={error.message} />}
      <footer>
        <span class="muted clipped" role="status">
          {printable(progress ?? "")}
        </span>
        {onCancel && (
          <button type="button" onClick={onCancel}>
            Cancel
          </button>
        )}
        <button class={danger ? "primary danger" : "primary"} aria-busy={isBusy}>
          {submit}
        </button>
      </footer>
    </form>
  );
}

interface FieldProps {
  label: string;
  name: string;
  hint?: ComponentChildren;
  initial?: string | number | null;
  placeholder?: string;
  required?: boolean;
  type?: "text" | "number" | "password" | "date" | "checkbox" | "lines";
  /** Makes it a choice. A pair is a value and its label. */
  options?: (string | [value: string, label: string])[];
  /** Offered, where anything may be typed. */
  suggestions?: string[];
}

/** A checkbox is ticked if `initial` is set. */
export function Field(props: FieldProps): VNode {
  const { label, name, hint, placeholder, required, type = "text", options, suggestions } = props;
  const id = useId();
  // Held as it first was, so that a page that polls does not undo what was typed.
  const initial = useRef(String(props.initial ?? "")).current;
  const common = { id, name, required, "aria-describedby": hint ? `${id}-hint` : undefined };
  const typed = { ...common, placeholder, defaultValue: initial, spellcheck: false };
  const choices = options?.map((it) => (typeof it === "string" ? [it, it] : it));

  let control;
  if (choices) {
    control = (
      <select {...common}>
        {choices.map(([value, text]) => (
          <option key={value} value={value} selected={value === initial}>
            {printable(text ?? "")}
          </option>
        ))}
      </select>
    );
  } else if (type === "checkbox") {
    control = <input {...common} type="checkbox" defaultChecked={!!initial} />;
  } else if (type === "lines") {
    control = <textarea {...typed} rows={Math.min(Math.max(initial.split("\n").length, 4), 24)} />;
  } else {
    const more =
      type === "number" ? { step: "any", min: 0 } : { list: suggestions && `${id}-list` };
    // Preact's types want each kind of input in a branch of its own.
    const kind = { type } as { type: "text" };
    control = <input {...typed} {...more} {...kind} autocomplete="off" />;
  }
  return (
    <div class={type === "checkbox" ? "field ticked" : "field"}>
      <label for={id}>{label}</label>
      {control}
      {suggestions && (
        <datalist id={`${id}-list`}>
          {suggestions.map((it) => (
            <option value={it} />
          ))}
        </datalist>
      )}
      {hint && <small id={`${id}-hint`}>{hint}</small>}
    </div>
  );
}
