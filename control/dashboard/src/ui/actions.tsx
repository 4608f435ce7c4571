/** Buttons that change something: at once, or after a dialog. */

import type { ComponentChildren, VNode } from "preact";
import { useId, useLayoutEffect, useRef, useState } from "preact/hooks";

import { refresh } from "../api/connection";
import { Form, type FormProps, type Submit } from "./form";
import { printable } from "./format";
import { toast } from "./toasts";

type Look = "primary" | "danger" | "quiet";

interface ActionProps {
  run: () => Promise<unknown>;
  /** Said once it has worked. */
  done?: string;
  look?: Look;
  children: ComponentChildren;
}

export function Action({ run, done, look, children }: ActionProps): VNode {
  const [isBusy, setBusy] = useState(false);
  const act = async () => {
    setBusy(true);
    try {
      await run();
      if (done) toast(done);
    } catch (error) {
      toast(error as Error);
    }
    setBusy(false);
    refresh();
  };
  return (
    <button type="button" class={look} aria-busy={isBusy} onClick={() => isBusy || void act()}>
      {children}
    </button>
  );
}

interface DialogProps {
  title: string;
  onClose: () => void;
  children: ComponentChildren;
}

/** Open for as long as it is rendered. */
export function Dialog({ title, onClose, children }: DialogProps): VNode {
  const dialog = useRef<HTMLDialogElement>(null);
  const id = useId();
  useLayoutEffect(() => {
    const [element, opener] = [dialog.current, document.activeElement];
    element?.showModal();
    return () => {
      element?.close();
      if (opener instanceof HTMLElement) opener.focus();
    };
  }, []);
  return (
    <dialog ref={dialog} aria-labelledby={id} onClose={onClose}>
      <h2 id={id}>{printable(title)}</h2>
      {children}
    </dialog>
  );
}

interface AskProps extends Pick<FormProps, "onSubmit" | "children"> {
  /** The button's label and, unless `submit` is given, the form's. */
  label: string;
  title: string;
  submit?: string;
  look?: Look;
}

/** A button that asks first: for a confirmation, or for the fields that are its children. */
export function Ask({ label, title, submit, look, onSubmit, children }: AskProps): VNode {
  const [isOpen, setOpen] = useState(false);
  const close = () => setOpen(false);
  const finish: Submit = (filled, task) => onSubmit(filled, task).then(close);
  return (
    <>
      <button type="button" class={look} aria-haspopup="dialog" onClick={() => setOpen(true)}>
        {label}
      </button>
      {isOpen && (
        <Dialog title={title} onClose={close}>
          <Form
            submit={submit ?? label}
            danger={look === "danger"}
            onSubmit={finish}
            onCancel={close}
          >
            {children}
          </Form>
        </Dialog>
      )}
    </>
  );
}

export function Copy({
  text,
  children,
}: {
  text: () => string;
  children: ComponentChildren;
}): VNode {
  const copy = async () => {
    if (!isSecureContext)
      throw new Error("a page may copy only over HTTPS; select the text instead");
    await navigator.clipboard.writeText(text());
  };
  return (
    <Action run={copy} done="Copied">
      {children}
    </Action>
  );
}
