import type { ComponentChildren, VNode } from "preact";
import { useCallback, useEffect, useState } from "preact/hooks";

import type { Account } from "../../schema";
import { answer, api, proof } from "../api/client";
import { Action } from "../ui/actions";
import { Field, Form } from "../ui/form";
import { printable } from "../ui/format";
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
  const [current, setCurrent] = useState<Account>();
  const proceed = useCallback(() => location.replace(`#${next}`), [next]);
  useEffect(() => {
    const arrive = async () => {
      const account = proof.value ? await answer(api.GET("/v1/account")).catch(() => null) : null;
      if (account) setCurrent(account);
      else await signIn({ ticket }).then(proceed);
    };
    arrive().catch(setError);
  }, [ticket, proceed]);

  if (error) return <SignIn error={error} next={next} />;
  if (!current) return <Loading what="Signing in" />;
  // Anyone with a key can make a link, and would get the secrets that are stored through it.
  return (
    <Door title="You are signed in">
      <p>
        This browser acts as <strong>{printable(current.email || current.name)}</strong>. Switch
        only if you made this link yourself.
      </p>
      <div class="row">
        <button class="primary" autofocus onClick={proceed}>
          Continue
        </button>
        <Action run={() => signIn({ ticket }).then(proceed)}>Switch to the link's login</Action>
      </div>
    </Door>
  );
}

function Door({ title, children }: { title: string; children: ComponentChildren }): VNode {
  return (
    <main class="sign-in">
      <div class="card padded">
        <h1 class="brand">
          <Icon name="cage" /> {title}
        </h1>
        {children}
      </div>
    </main>
  );
}

export function SignIn({ error, next }: { error?: Error; next?: string }): VNode {
  const submit = async (key: string) => {
    await signIn({ key });
    if (next) location.replace(`#${next}`);
  };
  return (
    <Door title="Sign in to Caged">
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
    </Door>
  );
}
