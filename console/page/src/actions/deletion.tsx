import { showDialog } from "../parts/dialog";

export function confirmDeletion(name: string, consequence: string, remove: () => Promise<unknown>): void {
  showDialog({
    title: `Delete ${name}?`,
    body: <p>{consequence}</p>,
    action: {
      verb: "Delete",
      doing: `Deleting ${name}`,
      losesWork: true,
      work: () => async () => {
        await remove();
        return `Deleted ${name}`;
      },
    },
  });
}
