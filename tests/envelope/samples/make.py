"""Writes the binary samples beside it. Needs openpyxl and reportlab."""

import datetime
import os

import openpyxl
from openpyxl.styles import Font
from reportlab.pdfgen.canvas import Canvas

os.chdir(os.path.dirname(os.path.abspath(__file__)))

book = openpyxl.Workbook()
sheet = book.active
sheet.title = "Año"
sheet.append(["item", "count", "due"])
sheet.append(["paper", 120, datetime.date(2026, 3, 4)])
sheet.append([None, 2.5, "white order"])
sheet["C3"].font = Font(color="FFFFFFFF")
sheet["B1048576"] = "last row"
hidden = book.create_sheet("Notes")
hidden["A1"] = "buried order"
hidden.sheet_state = "hidden"
book.save("stock.xlsx")

book = openpyxl.Workbook()
book.active["A1"] = "plain"
sheet = book.create_sheet("R&D")
for row in [["item", "column order", "count"], ["row order"], ["flat order"], ["paper", None, 3]]:
    sheet.append(row)
sheet.column_dimensions["B"].hidden = True
sheet.row_dimensions[2].hidden = True
sheet.row_dimensions[3].height = 0.1
book.save("folded.xlsx")

for name, password in [("invoice.pdf", None), ("locked.pdf", "secret")]:
    pdf = Canvas(name, invariant=True, encrypt=password)
    pdf.drawString(72, 700, "Invoice for señor Díaz")
    pdf.drawString(72, 680, "Total: 48")
    pdf.addLiteral("BT 14 TL 72 660 Td (Due in May) ' ET")
    pdf.drawString(-900, 680, "distant order")
    pdf.setFont("Helvetica", 0.5)
    pdf.drawString(72, 600, "tiny order")
    pdf.showPage()
    pdf.setFillColorRGB(1, 1, 1)
    pdf.drawString(72, 700, "white order")
    pdf.save()
