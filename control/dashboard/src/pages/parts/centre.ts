import type { RefObject } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";

/** Scrolls a drawing that is wider than its card, once, to the first part that matches. */
export function useCentredOn(selector: string): RefObject<HTMLDivElement | null> {
  const drawing = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => {
    const [card, part] = [drawing.current?.parentElement, drawing.current?.querySelector(selector)];
    if (card && part) card.scrollLeft += middle(part) - middle(card);
  }, [selector]);
  return drawing;
}

function middle(element: Element): number {
  const { left, width } = element.getBoundingClientRect();
  return left + width / 2;
}
