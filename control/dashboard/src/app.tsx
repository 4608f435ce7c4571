/** The dashboard. */

import { render, type VNode } from "preact";

import { proof } from "./api/client";
import { Frame } from "./shell/frame";
import { Redeem, SignIn } from "./shell/sign-in";
import { applyTheme } from "./shell/theme";
import { place } from "./ui/location";
import { useStore } from "./ui/store";
import { Toasts } from "./ui/toasts";

function App(): VNode {
  const { path } = useStore(place);
  const isSignedIn = useStore(proof) !== null;
  const [, ticket, next] = /^\/sign-in\/([^/]+)(.*)$/.exec(path) ?? [];
  if (ticket) return <Redeem key={ticket} ticket={ticket} next={next || "/sandboxes"} />;
  return isSignedIn ? <Frame path={path === "/" ? "/sandboxes" : path} /> : <SignIn />;
}

applyTheme();
render([<App />, <Toasts />], document.getElementById("app") ?? document.body);
