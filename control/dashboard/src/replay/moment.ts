import type { Blobs } from "./blobs";
import type { Entry, Recording } from "./recording";

/** Where the playhead stands, as each panel gets it. */
export interface Moment {
  recording: Recording;
  blobs: Blobs;
  /** The last event at or before it. */
  entry: Entry;
  time: number;
  /** The model's request that the event answers, if one was found. */
  request?: Entry;
  seek: (entry: Entry) => void;
}
