import type { VNode } from "preact";
import { useEffect, useState } from "preact/hooks";

import { answer, api, proof } from "../api/client";
import { Field, Form } from "../ui/form";
import { Icon } from "../ui/icon";
import { Loading, Notice } from "../ui/states";

async function signIn(body: { ticket: string } | { key: string }): Promise<void> {
  proof.set((await answer(api.POST("/v1/auth/browser", { body }))).proof);
}

export async function signOut(): Promise<void> {
  await api.DELETE("/v1/auth/browser");
  proof.set(null);
}

/** Spends the ticket of a link from `caged dashboard`, and goes on to `next`. */
export function Redeem({ ticket, next }: { ticket: string; next: string }): VNode {
  const [error, setError] = useState<Error>();
  useEffect(() => {
    const proceed = () => location.replace(`#${next}`);
    // A link that is opened again is no reason to lock out a browser that is signed in.
    signIn({ ticket }).then(proceed, (it: unknown) =>
      proof.value ? proceed() : setError(it as Error),
    );
  }, [ticket, next]);
  return error ? <SignIn error={error} next={next} /> : <Loading what="Signing in" />;
}

export function SignIn({ error, next }: { error?: Error; next?: string }): VNode {
  const submit = async (key: string) => {
    await signIn({ key });
    if (next) location.replace(`#${next}`);
  };
  return (
    <main class="sign-in">
      <div class="card padded">
        <h1 class="brand">
          <Icon name="cage" /> Sign in to Caged
        </h1>
        {error && <Notice tone="bad" text={error.message} />}
        <p>
          Run <code>caged dashboard</code> for a link that signs you in, or give an API key.
        </p>
        <Form submit="Sign in" onSubmit={(filled) => submit(filled.text("key") ?? "")}>
          <Field
            label="API key"
            name="key"
            type="password"
            required
            hint="The browser does not keep it."
          />
        </Form>
      </div>
    </main>
  );
}
