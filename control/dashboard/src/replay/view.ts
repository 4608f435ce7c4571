/** The stretch of the timeline that is in view. Undefined is all of it, however it grows. */

export interface View {
  from: number;
  span: number;
}

const MIN_SPAN = 100;

export function resolved(view: View | undefined, length: number): View {
  return view ?? { from: 0, span: Math.max(length, MIN_SPAN) };
}

export function panned({ from, span }: View, by: number, length: number): View | undefined {
  return span < length
    ? { from: Math.min(Math.max(from + by, 0), length - span), span }
    : undefined;
}

/** What is at `anchor` stays where it is. */
export function zoomed(
  view: View,
  factor: number,
  anchor: number,
  length: number,
): View | undefined {
  const span = Math.max(view.span / factor, MIN_SPAN);
  return panned({ from: anchor - ((anchor - view.from) * span) / view.span, span }, 0, length);
}

export function including(
  view: View | undefined,
  position: number,
  length: number,
): View | undefined {
  if (!view || (position >= view.from && position <= view.from + view.span)) return view;
  return panned(view, position - view.span / 2 - view.from, length);
}
